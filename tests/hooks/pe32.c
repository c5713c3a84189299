// Runs a 32-bit Windows program that imports nothing, on Linux. Wine would need a second architecture's packages for that.
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

// Offsets in the DOS header, in the PE header and in a section's header.
enum { PE_HEADER = 0x3c };
enum { SECTION_COUNT = 6, OPTIONAL_SIZE = 20, OPTIONAL = 24, ENTRY = 40, IMAGE_BASE = 52, IMAGE_SIZE = 80 };
enum { ADDRESS = 12, SIZE = 16, OFFSET = 20, SECTION_HEADER = 40 };

static char file[1 << 20];

static unsigned field(const char *at, int size) {
    unsigned value = 0;
    memcpy(&value, at, size);
    return value;
}

int main(int count, char **words) {
    FILE *stream = count == 2 ? fopen(words[1], "rb") : NULL;
    if (!stream || !fread(file, 1, sizeof file, stream)) return 255;
    const char *header = file + field(file + PE_HEADER, 4);
    char *base = mmap((void *)field(header + IMAGE_BASE, 4), field(header + IMAGE_SIZE, 4), PROT_READ | PROT_WRITE | PROT_EXEC,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0);
    if (base == MAP_FAILED) return 255;
    const char *section = header + OPTIONAL + field(header + OPTIONAL_SIZE, 2);
    for (unsigned left = field(header + SECTION_COUNT, 2); left--; section += SECTION_HEADER)
        memcpy(base + field(section + ADDRESS, 4), file + field(section + OFFSET, 4), field(section + SIZE, 4));
    return ((int (*)(void))(base + field(header + ENTRY, 4)))();
}
