"""`flash_attention`: its kernels for each card, its gradients, and its reference."""
