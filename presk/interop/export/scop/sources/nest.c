@title@
@needs@

#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wunknown-pragmas"
@signature@ {
@body@
}
#pragma GCC diagnostic pop
