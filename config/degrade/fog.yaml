# Fog in which one sees about 85 m, for every LiDAR. See docs/degrade.md.
format_version: 1
weather: {fog_density: 60}
