# CC, CFLAGS and ARCH change the speed and no bit. The bits need STRICT.
STRICT = -std=c11 -ffp-contract=off
CFLAGS = -O2 -Wall -Wextra
ARCH = -march=native
BUILD = $(CC) $(CPPFLAGS) $(CFLAGS) $(ARCH) -fno-math-errno $(STRICT)

# A clang that has Polly. It only analyses here, before LLVM's own passes have changed the loops.
POLLY = clang
POLLYFLAGS = -O2 -fno-math-errno -mllvm -polly -mllvm -polly-position=early \
	-mllvm -polly-detect-full-functions -mllvm -polly-process-unprofitable \
	-mllvm -polly-optimizer=none -mllvm -polly-code-generation=ast -Rpass-analysis=polly-scops

NESTS =@nests@
OBJECTS = driver.o presk_libm.o $(NESTS:%=nests/%.o)

scop: $(OBJECTS)
	$(BUILD) $(LDFLAGS) -o $@ $^ -lm

%.o: %.c presk_rt.h .flags
	$(BUILD) -c $< -o $@

# Another compiler or other flags build everything again.
.flags: FORCE
	@echo '$(BUILD)' | cmp -s - $@ || echo '$(BUILD)' > $@

check: scop
	./scop -c conformance/native.bin

time: scop
	./scop -r 11

polly: $(NESTS:%=nests/%.polly)

nests/%.polly: nests/%.c
	$(POLLY) $(POLLYFLAGS) $(STRICT) -S -o /dev/null $< > $@ 2>&1 || { cat $@; rm $@; exit 1; }

clean:
	rm -f scop $(OBJECTS) $(NESTS:%=nests/%.polly) .flags

.PHONY: check time polly clean FORCE
