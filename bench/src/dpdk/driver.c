/*
 * Runs one of DPDK's lookups on request. mod.rs, beside this file, compiles and drives it.
 *
 *   driver acl|hash CORE TABLE QUERIES RESULTS
 *
 * It builds the table, picks the fastest settings, writes each query's result (the number of the
 * matching entry from 1, or 0) and prints "BUILD_SECONDS BYTES SETTINGS". Then, for each line on
 * standard input, it looks every query up and prints the CPU seconds that took.
 */
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include <rte_acl.h>
#include <rte_eal.h>
#include <rte_hash.h>
#include <rte_hash_crc.h>
#include <rte_malloc.h>

#define MAX_BURST 256

/* A query, in network byte order. rte_hash takes it as 16 opaque bytes. */
struct tuple {
	uint8_t protocol, padding[3];
	uint32_t source, destination;
	uint16_t source_port, destination_port;
};

/* In host byte order. The first has the highest priority. */
struct rule {
	uint32_t protocol, source, source_length, destination, destination_length, first_port, last_port;
};

RTE_ACL_RULE_DEF(acl_rule, 5);

static struct rte_acl_ctx *acl;
static struct rte_hash *hash;
static struct tuple *queries;
static uint32_t *results;
static size_t query_count;
static size_t burst = RTE_HASH_LOOKUP_BULK_MAX;

static void require(int holds, const char *what)
{
	if (!holds) {
		fprintf(stderr, "cannot %s\n", what);
		exit(1);
	}
}

static double cpu_seconds(void)
{
	struct timespec now;
	clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
	return now.tv_sec + now.tv_nsec / 1e9;
}

static size_t allocated(void)
{
	struct rte_malloc_socket_stats stats;
	require(rte_malloc_get_socket_stats(rte_socket_id(), &stats) == 0, "read the heap's size");
	return stats.heap_allocsz_bytes;
}

static void *read_file(const char *path, size_t size, size_t *count)
{
	FILE *file = fopen(path, "rb");
	require(file && fseek(file, 0, SEEK_END) == 0, "open an input");
	*count = ftell(file) / size;
	rewind(file);
	void *items = calloc(*count, size);
	require(items && fread(items, size, *count, file) == *count, "read an input");
	fclose(file);
	return items;
}

/* Looks the first `total` queries up. */
static double pass(size_t total)
{
	const void *keys[MAX_BURST];
	double start = cpu_seconds();
	for (size_t at = 0; at < total; at += burst) {
		size_t count = RTE_MIN(burst, total - at);
		for (size_t i = 0; i < count; i++)
			keys[i] = &queries[at + i];
		if (acl)
			rte_acl_classify(acl, (const uint8_t **)keys, &results[at], count, 1);
		else
			rte_hash_lookup_bulk(hash, keys, count, (int32_t *)&results[at]);
	}
	return cpu_seconds() - start;
}

#define FIELD(kind, at, input, member)                                                          \
	{ .type = RTE_ACL_FIELD_TYPE_##kind, .size = sizeof(queries->member), .field_index = at, \
	  .input_index = input, .offset = offsetof(struct tuple, member) }

/* Counts only the tries, not the context's own copy of the rules. */
static void build_acl(const char *path)
{
	size_t count;
	struct rule *rules = read_file(path, sizeof(*rules), &count);
	struct rte_acl_param parameters = { .name = "rules", .socket_id = rte_socket_id(),
		.rule_size = sizeof(struct acl_rule), .max_rule_num = count };
	acl = rte_acl_create(&parameters);
	require(acl != NULL, "create the context");
	for (size_t at = 0; at < count; at++) {
		struct rule *r = &rules[at];
		struct acl_rule rule = {
			.data = { .category_mask = 1, .priority = count - at, .userdata = at + 1 },
			.field = {
				{ .value.u8 = r->protocol, .mask_range.u8 = 0xff },
				{ .value.u32 = r->source, .mask_range.u32 = r->source_length },
				{ .value.u32 = r->destination, .mask_range.u32 = r->destination_length },
				{ .value.u16 = 0, .mask_range.u16 = UINT16_MAX },
				{ .value.u16 = r->first_port, .mask_range.u16 = r->last_port },
			},
		};
		require(rte_acl_add_rules(acl, (struct rte_acl_rule *)&rule, 1) == 0, "add a rule");
	}
	struct rte_acl_config config = { .num_categories = 1, .num_fields = 5, .defs = {
		FIELD(BITMASK, 0, 0, protocol), FIELD(MASK, 1, 1, source),
		FIELD(MASK, 2, 2, destination), FIELD(RANGE, 3, 3, source_port),
		FIELD(RANGE, 4, 3, destination_port) } };
	size_t before = allocated();
	double start = cpu_seconds();
	require(rte_acl_build(acl, &config) == 0, "build the tries");
	printf("%.9f %zu ", cpu_seconds() - start, allocated() - before);
}

static void tune_acl(void)
{
	static const char *const names[] = {
		[RTE_ACL_CLASSIFY_SCALAR] = "scalar", [RTE_ACL_CLASSIFY_SSE] = "sse",
		[RTE_ACL_CLASSIFY_AVX2] = "avx2", [RTE_ACL_CLASSIFY_NEON] = "neon",
		[RTE_ACL_CLASSIFY_ALTIVEC] = "altivec", [RTE_ACL_CLASSIFY_AVX512X16] = "avx512x16",
		[RTE_ACL_CLASSIFY_AVX512X32] = "avx512x32" };
	double least = 0;
	size_t best_burst = 0;
	int best_path = 0;
	for (int path = RTE_ACL_CLASSIFY_SCALAR; path < (int)RTE_DIM(names); path++) {
		if (rte_acl_set_ctx_classify(acl, path) != 0)
			continue;
		for (burst = 64; burst <= MAX_BURST; burst *= 4) {
			/* The best of three, so that one slow pass does not rule the fastest path out. */
			size_t some = query_count / 4;
			double seconds = RTE_MIN(pass(some), RTE_MIN(pass(some), pass(some)));
			if (best_burst == 0 || seconds < least) {
				least = seconds;
				best_burst = burst;
				best_path = path;
			}
		}
	}
	require(rte_acl_set_ctx_classify(acl, best_path) == 0, "choose a path");
	burst = best_burst;
	pass(query_count);
	printf("%s, bursts of %zu", names[best_path], burst);
}

static void build_hash(const char *path)
{
	size_t count, before = allocated();
	struct tuple *keys = read_file(path, sizeof(*keys), &count);
	struct rte_hash_parameters parameters = { .name = "flows", .socket_id = rte_socket_id(),
		.entries = 2 * count + 8, .key_len = sizeof(*keys), .hash_func = rte_hash_crc };
	double start = cpu_seconds();
	hash = rte_hash_create(&parameters);
	require(hash != NULL, "create the table");
	for (size_t at = 0; at < count; at++)
		require(rte_hash_add_key(hash, &keys[at]) == (int32_t)at, "add a key: is it repeated?");
	printf("%.9f %zu crc, bursts of %zu", cpu_seconds() - start, allocated() - before, burst);
	pass(query_count);
	for (size_t at = 0; at < query_count; at++)
		results[at] = (int32_t)results[at] < 0 ? 0 : results[at] + 1;
}

int main(int argc, char **argv)
{
	require(argc == 6, "run without five arguments");
	char cores[32];
	snprintf(cores, sizeof(cores), "--lcores=0@%s", argv[2]);
	char *options[] = { argv[0], cores, "--no-huge", "-m", "4096", "--no-pci", "--no-shconf",
		"--no-telemetry", "--log-level=error", "--force-max-simd-bitwidth=512" };
	require(rte_eal_init(RTE_DIM(options), options) >= 0, "start DPDK");

	queries = read_file(argv[4], sizeof(*queries), &query_count);
	results = calloc(query_count, sizeof(*results));
	require(results != NULL, "allocate the results");
	if (strcmp(argv[1], "acl") == 0) {
		build_acl(argv[3]);
		tune_acl();
	} else {
		build_hash(argv[3]);
	}
	FILE *out = fopen(argv[5], "wb");
	require(out && fwrite(results, sizeof(*results), query_count, out) == query_count &&
		fclose(out) == 0, "write the results");
	printf("\n");

	for (char line[8]; fflush(stdout) == 0 && fgets(line, sizeof(line), stdin);)
		printf("%.9f\n", pass(query_count));
	return 0;
}
