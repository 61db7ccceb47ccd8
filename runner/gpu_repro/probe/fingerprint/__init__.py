"""Hash tensors on their own device, without making the CPU wait for the GPU."""
