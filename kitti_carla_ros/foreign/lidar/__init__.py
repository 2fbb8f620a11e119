"""A bag's point clouds as whole sweeps with point times."""
