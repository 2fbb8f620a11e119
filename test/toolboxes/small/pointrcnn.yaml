# PointRCNN for one CPU core and drive.yaml. Lay it over pointrcnn_kitti_carla.yaml.
DATA_CONFIG:
  POINT_CLOUD_RANGE: [0, -16, -3, 25.6, 16, 1]
  DATA_PROCESSOR:
    - {NAME: mask_points_and_boxes_outside_range, REMOVE_OUTSIDE_BOXES: true}
    - {NAME: sample_points, NUM_POINTS: {train: 3072, test: 3072}}
    - {NAME: shuffle_points, SHUFFLE_ENABLED: {train: true, test: false}}
MODEL:
  BACKBONE_3D:
    SA_CONFIG:
      NPOINTS: [768, 192, 48]
      RADIUS: [[0.3, 0.8], [0.8, 1.8], [2.0, 4.0]]
      NSAMPLE: [[8, 16], [8, 16], [8, 16]]
      MLPS: [[[16, 16], [16, 32]], [[32, 48], [48, 64]], [[64, 96], [64, 96]]]
    FP_MLPS: [[64, 48], [96, 64], [128, 96]]
  POINT_HEAD: {CLS_FC: [48], REG_FC: [64, 64]}
  ROI_HEAD:
    ROI_POINT_POOL: {NUM_SAMPLED_POINTS: 64, POOL_EXTRA_WIDTH: [0.5, 0.5, 0.5]}
    XYZ_UP_LAYER: [32, 48]
    USE_BN: true
    SA_CONFIG: {NPOINTS: [16, -1], RADIUS: [0.8, 100], NSAMPLE: [8, 16], MLPS: [[48, 64], [64, 128]]}
    CLS_FC: [64, 64]
    REG_FC: [128, 128]
    NMS_CONFIG:
      TRAIN: {NMS_PRE_MAXSIZE: 512, NMS_POST_MAXSIZE: 128}
      TEST: {NMS_PRE_MAXSIZE: 1024, NMS_THRESH: 0.7}
    TARGET_CONFIG: {ROI_PER_IMAGE: 32}
OPTIMIZATION: {BATCH_SIZE_PER_GPU: 2, NUM_EPOCHS: 38}
