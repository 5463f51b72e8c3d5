# CC, CFLAGS, ARCH and OPENMP change the speed and no bit. The bits need STRICT.
STRICT = -std=c11 -ffp-contract=off
CFLAGS = -O3 -Wall -Wextra
ARCH = -march=native
OPENMP =@openmp@
# No value depends on errno or on floating-point traps, and loops vectorise only without them.
VECTOR = -fno-math-errno -fno-trapping-math
ifneq ($(findstring x86_64,$(shell $(CC) -dumpmachine)),)
VECTOR += -mprefer-vector-width=512
endif
BUILD = $(CC) $(CPPFLAGS) $(CFLAGS) $(ARCH) $(VECTOR) $(OPENMP) $(STRICT)

PROGRAMS = @programs@
RUNTIME = presk_rt.o presk_libm.o

all: $(PROGRAMS)

@rules@

$(PROGRAMS): $(RUNTIME)
	$(BUILD) $(LDFLAGS) -o $@ $^ -lm

%.o: %.c presk_rt.h .flags
	$(BUILD) -c $<

# Another compiler or other flags build everything again.
.flags: FORCE
	@echo '$(BUILD)' | cmp -s - $@ || echo '$(BUILD)' > $@

clean:
	rm -f $(PROGRAMS) $(RUNTIME) @objects@ .flags

.PHONY: all clean FORCE
