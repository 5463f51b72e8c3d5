"""The commands, as `presk --help` lists them. Each is the `command` of the module of its name.

The list is here so that help and completion import no command.
"""

SECTIONS = {
    "First steps": {
        "demo": "Train and sample a small GPT, with no file and no network.",
        "examples": "Copy the example programs into a folder.",
        "help": "Explain a command and its flags.",
    },
    "Programs": {
        "check": "Check a program, or bound its rounding error.",
        "run": "Evaluate one function, exactly or in machine types.",
        "train": "Train a model.",
        "serve": "Generate tokens or text.",
        "export": "Write a program as C or as PyTorch, or a model as GGUF.",
    },
    "Writing programs": {
        "fmt": "Lay out source files in the standard way.",
        "lsp": "Run the language server for an editor.",
    },
    "Data and weights": {
        "data": "Make, inspect and convert datasets and weights.",
        "pull": "Fetch a published model.",
        "import": "Write an ONNX model as a program and its weights.",
    },
    "Looking inside": {
        "explain": "Follow one function through every stage of the compiler.",
        "dump": "Print one stage, the equations or the network.",
        "memory": "Count the bytes that a call or a training step needs.",
    },
    "Precision": {
        "calibrate": "Record the size of every value, for `check` and `solve`.",
        "solve": "Choose the cheapest types within an error budget.",
        "compress": "Store a model in 2 to 8 bits, within a budget of size or loss.",
        "evaluate": "Measure a model's perplexity, and what it loses against another.",
        "quantize": "Measure the error of integer or scaled weights.",
    },
    "Speed": {
        "bench": "Time a function, or calibrate a profile of this machine.",
        "plan": "Choose loop layouts from a profile.",
        "autotune": "Choose loop layouts by timing them.",
        "refit": "Fit a profile's model again.",
        "reprice": "Give a sweep the predictions of another profile.",
        "rank": "Compare predicted and measured orders of layouts.",
        "versus": "Check and time fourteen standard workloads.",
        "balance": "Divide a chain of products between two unequal workers.",
    },
    "This installation": {
        "doctor": "Check the compilers, the processor, the cache and the extras.",
        "cache": "Show or clear the built kernels.",
        "completion": "Print the script that completes commands in a shell.",
    },
}
SUMMARIES = {name: text for section in SECTIONS.values() for name, text in section.items()}
