# A small rig, for trying things out: a quarter of the default's points, and small images.
format_version: 2

lidar: {channels: 32, columns: 900}
cameras: {width: 512, height: 160, fov_deg: 81.435}
bag: {compress: true}
