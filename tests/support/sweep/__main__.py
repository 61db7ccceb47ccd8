"""Print, as JSON, how many cases ran under every tracer and what went wrong."""

import argparse
import importlib
import json
import os
import random
import warnings

import torch

from sweep.tracers import sweep

parser = argparse.ArgumentParser(prog="python -m sweep", description=__doc__)
parser.add_argument("source", choices=["ops", "models"])
parser.add_argument("--device", default="cpu")
parser.add_argument("--only", nargs="+", default=[], help="names of ops or models")
parser.add_argument("--sample", type=int, default=0, help="add so many others, chosen with a fixed seed")
parser.add_argument("--shard", default="1/1", help="such as 2/4")
parser.add_argument("--most", type=int, help="the most cases to take of each op")
options = parser.parse_args()

warnings.simplefilter("ignore")
os.environ["CUBLAS_WORKSPACE_CONFIG"] = ":4096:8"
torch.set_num_threads(1)
groups = importlib.import_module(f"sweep.{options.source}").groups(options.device, options.most)
names = list(groups)
if options.only or options.sample:
    names = list(dict.fromkeys(options.only + random.Random(0).sample(names, options.sample)))
number, count = map(int, options.shard.split("/"))
print(json.dumps(sweep({name: groups[name] for name in names[number - 1 :: count]}), indent=1))
