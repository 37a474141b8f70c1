"""One training loop, behind `papagan pretrain` and `papagan sft`."""
