"""`make FOLDER` saves one trace in many of numpy's forms. `describe FILE` says what numpy finds in a file."""
import json
import sys

import numpy as np

FORMS = {
    "int64": ("<i8", "<f8", np.int64([0, 1]), np.savez, "C"),
    "compressed": ("<i2", "<f2", np.int8([1, 2]), np.savez_compressed, "C"),
    "bytes": ("u1", "<f4", np.array([True, False]), np.savez, "C"),
    "big-endian": (">u4", ">f8", np.array([7, 3], ">i8"), np.savez_compressed, "C"),
    "fortran": ("<u8", "<f4", np.float32([0, 1]), np.savez, "F"),
    "words": ("<f4", "<f2", np.array(["prompt", "gen"]), np.savez, "C"),
}


def make(folder):
    token, layer, rank = np.indices((6, 3, 2))
    topk = (token + 2 * layer + 5 * rank) % 8
    probs = np.arange(6 * 3 * 8).reshape(6, 3, 8) / 256
    for name, (ids, floats, codes, save, order) in FORMS.items():
        arrays = {"topk": topk.astype(ids, order=order), "probs": probs.astype(floats, order=order)}
        save(f"{folder}/{name}.npz", **arrays, phase=codes[[0, 0, 1, 1, 1, 1]], note=np.array({"a": 1}))
    np.savez(f"{folder}/bare.npz", topk=topk)
    prompts = [{"name": name, "family": name, "split": "test" if name == "bare" else "train"} for name in [*FORMS, "bare"]]
    with open(f"{folder}/index.json", "w") as file:
        json.dump({"L": 3, "E": 8, "K": 2, "model": "theirs", "version": "2.1", "prompts": prompts}, file)
    for name, value in [("high", 8), ("negative", -1), ("huge", 2**32 + 1)]:
        wrong = topk.copy()
        wrong[4, 2, 1] = value
        np.savez(f"{folder}/{name}.npz", topk=wrong, probs=probs)
    np.savez(f"{folder}/short.npz", topk=topk, phase=np.zeros(5))


def describe(path):
    arrays = np.load(path)
    shapes = {name: arrays[name].shape for name in arrays}
    print(json.dumps({"shapes": shapes, "phase": arrays["phase"].tolist() if "phase" in arrays else None}))


{"make": make, "describe": describe}[sys.argv[1]](sys.argv[2])
