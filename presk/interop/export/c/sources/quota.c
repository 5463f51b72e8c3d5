/* The processor time that Linux's control groups allow this process, which OpenMP does not ask. */
#ifndef PRESK_MEMBERSHIP
#define PRESK_MEMBERSHIP "/proc/self/cgroup"
#define PRESK_GROUPS "/sys/fs/cgroup"
#endif

/* Reads up to two integers. The `max` of a group without a quota is none. */
static void read_group(const char *root, const char *group, const char *name, long long *first,
                       long long *second) {
    char path[8192];
    if (snprintf(path, sizeof path, "%s%s/%s", root, group, name) >= (int)sizeof path) return;
    FILE *file = fopen(path, "r");
    if (!file) return;
    if (fscanf(file, "%lld %lld", first, second) < 1) *first = 0;
    fclose(file);
}

/* In cores, rounded up: the tightest quota from the process's own groups up to the root. */
static int core_quota(void) {
    long long cores = PRESK_MAX_THREADS;
    char line[4096];
    FILE *membership = fopen(PRESK_MEMBERSHIP, "r");
    while (membership && fgets(line, sizeof line, membership)) {
        char *group = strchr(line, '/');
        int is_unified = !strncmp(line, "0::", 3);
        int is_cpu = strstr(line, ":cpu:") || strstr(line, ":cpu,") || strstr(line, ",cpu:");
        if (!group || !(is_unified || is_cpu)) continue;
        for (char *end = group + strcspn(group, "\n"); end; end = strrchr(group, '/')) {
            long long quota = 0, period = 0, unused;
            *end = 0;
            if (is_unified) {
                read_group(PRESK_GROUPS, group, "cpu.max", &quota, &period);
            } else {
                read_group(PRESK_GROUPS "/cpu", group, "cpu.cfs_quota_us", &quota, &unused);
                read_group(PRESK_GROUPS "/cpu", group, "cpu.cfs_period_us", &period, &unused);
            }
            if (quota > 0 && period > 0 && (quota - 1) / period < cores) cores = (quota - 1) / period + 1;
        }
    }
    if (membership) fclose(membership);
    return (int)cores;
}
