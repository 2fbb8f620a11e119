# PV-RCNN for one CPU core and drive.yaml. Lay it over pv_rcnn_kitti_carla.yaml.
DATA_CONFIG:
  POINT_CLOUD_RANGE: [0, -16, -3, 25.6, 16, 1]
  DATA_PROCESSOR:
    - {NAME: mask_points_and_boxes_outside_range, REMOVE_OUTSIDE_BOXES: true}
    - {NAME: shuffle_points, SHUFFLE_ENABLED: {train: true, test: false}}
    - NAME: transform_points_to_voxels
      VOXEL_SIZE: [0.1, 0.1, 0.16]
      MAX_POINTS_PER_VOXEL: 5
      MAX_NUMBER_OF_VOXELS: {train: 16000, test: 16000}
MODEL:
  MAP_TO_BEV: {NUM_BEV_FEATURES: 128}   # 25 layers of voxels leave one, where 40 leave two
  BACKBONE_2D:
    LAYER_NUMS: [2, 1]
    NUM_FILTERS: [48, 64]
    UPSAMPLE_STRIDES: [2, 4]
    NUM_UPSAMPLE_FILTERS: [32, 32]
  DENSE_HEAD:
    ANCHOR_GENERATOR_CONFIG: {feature_map_stride: 4, align_center: true}
  PFE:
    NUM_KEYPOINTS: 512
    NUM_OUTPUT_FEATURES: 32
    FEATURES_SOURCE: [bev, x_conv3, x_conv4, raw_points]
    SA_LAYER:
      raw_points: {MLPS: [[16, 16]], POOL_RADIUS: [0.8], NSAMPLE: [8]}
      x_conv3: {INPUT_CHANNELS: 64, MLPS: [[32]], POOL_RADIUS: [1.2], NSAMPLE: [8]}
      x_conv4: {INPUT_CHANNELS: 64, MLPS: [[32]], POOL_RADIUS: [2.4], NSAMPLE: [8]}
  POINT_HEAD: {CLS_FC: [64]}
  ROI_HEAD:
    SHARED_FC: [128]
    CLS_FC: [64]
    REG_FC: [64]
    DP_RATIO: 0.0
    ROI_GRID_POOL: {GRID_SIZE: 3, MLPS: [[32, 32]], POOL_RADIUS: [1.2], NSAMPLE: [8]}
    NMS_CONFIG:
      TRAIN: {NMS_PRE_MAXSIZE: 256, NMS_POST_MAXSIZE: 128}
    TARGET_CONFIG: {ROI_PER_IMAGE: 32}
OPTIMIZATION: {BATCH_SIZE_PER_GPU: 1, NUM_EPOCHS: 15}
