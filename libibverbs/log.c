/* SPDX-License-Identifier: BSD-2-Clause */
/* ANYVERBS_LOG: lines on standard error, with a limit on how often a warning repeats. */
#include <ctype.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#include "libibverbs/call.h"
#include "util/quiet_write.h"

#define LINE_MAX_BYTES (REASON_MAX + 128)
#define BURST 5
#define BURST_SECONDS 5

static const char *const level_words[] = { "off", "warn", "debug", "trace" };

static pthread_once_t level_once = PTHREAD_ONCE_INIT;
static enum anyverbs_log_level level_chosen;
static bool silenced;

/* Warnings that differ only in their numbers share a bucket, so a flood hides no other kind. */
static struct bucket {
	_Atomic uint64_t started;
	atomic_uint count;
} buckets[251];

uint64_t monotonic_ns(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * UINT64_C(1000000000) + now.tv_nsec;
}

int find_word(const char *value, const char *const *words, size_t count)
{
	size_t length;

	while (isspace((unsigned char)*value))
		value++;
	length = strlen(value);
	while (length && isspace((unsigned char)value[length - 1]))
		length--;
	for (size_t i = 0; i < count; i++)
		if (strlen(words[i]) == length && !strncasecmp(value, words[i], length))
			return (int)i;
	return -1;
}

/* One write, so that threads and processes do not mix their lines. */
static void emit(const char *message, const char *suffix)
{
	char line[LINE_MAX_BYTES + 128];
	int length =
		snprintf(line, sizeof(line), "anyverbs[%d]: %s%s\n", getpid(), message, suffix);

	/* Names come from outside, and must not steer the terminal. */
	for (int i = 0; i < length - 1; i++)
		if (iscntrl((unsigned char)line[i]))
			line[i] = '?';
	anyverbs_write_quietly(STDERR_FILENO, &(struct iovec){ line, length }, 1);
}

static void choose_level(void)
{
	const char *value = secure_getenv("ANYVERBS_LOG");
	char message[160];
	int level;

	if (!value || !value[0])
		return;
	level = find_word(value, level_words, ARRAY_SIZE(level_words));
	if (level < 0) {
		snprintf(message, sizeof(message),
			 "ANYVERBS_LOG is \"%.64s\", but must be off, warn, debug or trace", value);
		emit(message, "; using warn");
		level = ANYVERBS_LOG_WARN;
	}
	level_chosen = level;
	silenced = level == ANYVERBS_LOG_OFF;
}

bool anyverbs_log_enabled(enum anyverbs_log_level level)
{
	pthread_once(&level_once, choose_level);
	return level != ANYVERBS_LOG_OFF && level <= level_chosen;
}

static struct bucket *bucket_for(const char *message)
{
	uint32_t hash = 0;

	for (; *message; message++)
		if (!isxdigit((unsigned char)*message))
			hash = hash * 31 + (unsigned char)*message;
	return &buckets[hash % ARRAY_SIZE(buckets)];
}

static void emit_limited(const char *message)
{
	struct bucket *bucket = bucket_for(message);
	uint64_t started = bucket->started;
	uint64_t now = monotonic_ns();
	unsigned int count = 0;
	char suffix[64] = "";

	if ((!started || now > started + BURST_SECONDS * UINT64_C(1000000000)) &&
	    atomic_compare_exchange_strong(&bucket->started, &started, now))
		count = atomic_exchange(&bucket->count, 0);
	if (count > BURST)
		snprintf(suffix, sizeof(suffix), " (%u like this were not shown)", count - BURST);
	count = ++bucket->count;
	if (count <= BURST)
		emit(message, count == BURST ? " (more like this are held back for now)" : suffix);
}

void anyverbs_log(enum anyverbs_log_level level, const char *format, ...)
{
	char message[LINE_MAX_BYTES];
	int saved_errno = errno;
	va_list arguments;

	if (!anyverbs_log_enabled(level))
		return;
	va_start(arguments, format);
	vsnprintf(message, sizeof(message), format, arguments);
	va_end(arguments);
	if (level == ANYVERBS_LOG_WARN)
		emit_limited(message);
	else
		emit(message, "");
	errno = saved_errno;
}

void anyverbs_log_unasked(const char *format, ...)
{
	char message[LINE_MAX_BYTES];
	int saved_errno = errno;
	va_list arguments;

	pthread_once(&level_once, choose_level);
	if (silenced)
		return;
	va_start(arguments, format);
	vsnprintf(message, sizeof(message), format, arguments);
	va_end(arguments);
	emit(message, "");
	errno = saved_errno;
}
