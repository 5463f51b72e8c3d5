"""The colours of every picture."""

# The Okabe-Ito colours, which stay distinct under the common kinds of colour blindness.
BLUE = "#0072B2"
VERMILION = "#D55E00"
GREEN = "#009E73"
PURPLE = "#CC79A7"
ORANGE = "#E69F00"
SKY = "#56B4E9"
BLACK = "#000000"
PALETTE = (BLUE, VERMILION, GREEN, PURPLE, ORANGE, SKY, BLACK)

INK = "#1f2328"
MUTED = "#59636e"
RULE = "#d8dee4"
PAPER = "#ffffff"
