"""The models. A new one is one file and one line of `MODELS`."""

from pdebench_c2b.plugins import Registry

MODELS = Registry(
    "model",
    __name__,
    {
        "c2bnet": "c2bnet:C2BNet",
        "pcanet": "pcanet:PCANet",
        "deeponet": "deeponet:DeepONet",
        "fno": "fno:FNO",
        "unet": "unet:UNet",
        "mean": "mean:Mean",
        "nearest": "nearest:Nearest",
        "ridge": "ridge:Ridge",
        "kernel": "kernel:Kernel",
        "auto": "auto:Auto",
        "local-net": "auto:LocalNet",
        "gauss-newton": "gauss_newton:GaussNewton",
    },
)
