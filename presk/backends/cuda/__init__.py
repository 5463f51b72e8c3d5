"""An NVIDIA GPU: kernels as CUDA C++, built by NVRTC and launched through the driver."""
