"""Use a dataset as NumPy arrays, with xarray and with torch, and call its forward map."""

import numpy as np
import xarray
from torch.utils.data import DataLoader

import pdebench_c2b as c2b

(path,) = c2b.generate("elliptic", train=64, test=16)
data = c2b.load(path)
print(data.train.observation.shape, data.train.target.shape)

with xarray.open_dataset(path) as labelled:
    print(labelled.target.where(labelled.split == 1, drop=True).mean("sample").sel(x=0.05).values)

on_disk = c2b.load(path, lazy=True)
for observation, target in DataLoader(on_disk.train.to_torch(), batch_size=32, shuffle=True):
    print(observation.shape, target.shape)

# The batched forward map, here inside a one-step search for the first test sample's latents.
problem = c2b.get_problem("elliptic")
rng = np.random.default_rng(0)
proposals = np.array([problem.draw(rng) for _ in range(256)])
misfits = np.linalg.norm(problem.observe(proposals) - data.test.observation[0], axis=(1, 2))
print("closest:", proposals[misfits.argmin()], "truth:", data.test.latent[0])
