# A small rig, for trying things out: a sixth of the default's disk. The tutorial uses it.
format_version: 2

lidar: {channels: 32, columns: 900}
cameras: {width: 512, height: 160, fov_deg: 81.435}
bag: {compress: true}
