# Lets mmdet's own tools and APIs find our classes, and import mmdet on mmcv-lite.
custom_imports = dict(imports=["mmdino"])
default_scope = "mmdet"

default_hooks = dict(
    timer=dict(type="IterTimerHook"),
    logger=dict(type="LoggerHook", interval=50),
    param_scheduler=dict(type="ParamSchedulerHook"),
    checkpoint=dict(type="mmdino.CheckpointHook", interval=1),
    sampler_seed=dict(type="DistSamplerSeedHook"),
    visualization=dict(type="DetVisualizationHook"),
    checks=dict(type="mmdino.ChecksHook"),
    weights=dict(type="mmdino.WeightsHook"),
    divergence=dict(type="mmdino.DivergenceHook"),
    epoch_seed=dict(type="mmdino.EpochSeedHook"),
    resume=dict(type="mmdino.ResumeHook"),
    threshold=dict(type="mmdino.ThresholdHook"),
    batching=dict(type="mmdino.BatchingHook"),
    stop=dict(type="mmdino.StopHook"),
    run_folder=dict(type="mmdino.RunFolderHook"),
    console=dict(type="mmdino.ConsoleHook"),
)
env_cfg = dict(
    cudnn_benchmark=False,
    mp_cfg=dict(mp_start_method="fork", opencv_num_threads=0),
    dist_cfg=dict(backend="nccl"),
)
visualizer = dict(
    type="DetLocalVisualizer", vis_backends=[dict(type="LocalVisBackend")], name="visualizer"
)
log_processor = dict(type="LogProcessor", window_size=50, by_epoch=True)
log_level = "INFO"
load_from = None
resume = False

val_cfg = dict(type="ValLoop")
test_cfg = dict(type="TestLoop")
