"""A published model as a GGUF file, which llama.cpp runs. All but `names` needs `gguf`."""
