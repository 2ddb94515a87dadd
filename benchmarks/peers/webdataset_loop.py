"""`hybrid`'s network over tar shards, as a webdataset and DataLoader loop with timm's model.

It prints its rate, without its start-up.
"""

import sys
import time
from pathlib import Path

import timm
import torch
import webdataset
from torchvision import transforms

if __name__ == "__main__":
    folder, cores = Path(sys.argv[1]), int(sys.argv[2])
    torch.set_num_threads(cores)
    name = "mobilenetv4_conv_small.e2400_r224_in1k"
    model = timm.create_model(name, pretrained=True, num_classes=0).eval()
    model = model.to(memory_format=torch.channels_last)
    prepare = transforms.Compose([transforms.Resize((112, 176)), transforms.ToTensor()])
    shards = webdataset.WebDataset(sorted(map(str, folder.glob("*.tar"))), shardshuffle=False)
    images = shards.decode("pil").to_tuple("jpg").map_tuple(prepare)
    start, count = time.perf_counter(), 0
    with torch.inference_mode():
        for (batch,) in torch.utils.data.DataLoader(images, batch_size=64, num_workers=cores):
            count += len(model(batch.contiguous(memory_format=torch.channels_last)))
    print(count / (time.perf_counter() - start))
