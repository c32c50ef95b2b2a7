"""The models. docs/architecture.md says how to add one."""

from pdebench_c2b.runtime.plugins import Registry

MODELS = Registry(
    "model",
    __name__,
    {
        "c2bnet": "neural.c2bnet:C2BNet",
        "pcanet": "neural.pcanet:PCANet",
        "deeponet": "neural.deeponet:DeepONet",
        "fno": "neural.fno:FNO",
        "unet": "neural.unet:UNet",
        "mean": "classical.linear:Mean",
        "nearest": "classical.nearest:Nearest",
        "ridge": "classical.linear:Ridge",
        "kernel": "classical.kernel:Kernel",
        "auto": "auto:Auto",
        "local-net": "auto:LocalNet",
        "gauss-newton": "physics.gauss_newton:GaussNewton",
        "total-variation": "physics.total_variation:TotalVariation",
        "auto-physics": "physics.auto_physics:AutoPhysics",
    },
)
