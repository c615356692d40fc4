# @package _global_
# Every command accepts these.
checkpoint: null # a model from `volparts train`; null is the shipped one
cues: null # learned or classic; null is the checkpoint's own, and learned for the shipped one
backbone: null # a folder with DINOv2-small; null fetches it from Hugging Face
device: auto # or cpu, cuda, cuda:1 or mps
cache: null # for training and download
