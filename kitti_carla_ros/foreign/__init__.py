"""Other people's bags and KITTI folders, read as samples."""
