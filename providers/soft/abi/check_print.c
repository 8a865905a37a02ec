// SPDX-License-Identifier: BSD-2-Clause
/* Findings as text, the same from a process and from its launcher. */
#include <inttypes.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "providers/soft/abi/check_record.h"
#include "util/compiler.h"

/* Names come from outside, and must not steer the terminal. */
static PRINTF(2, 3) void print_line(FILE *stream, const char *format, ...)
{
	va_list arguments;
	char line[2048];

	va_start(arguments, format);
	vsnprintf(line, sizeof(line), format, arguments);
	va_end(arguments);
	for (char *at = line; *at; at++)
		if ((unsigned char)*at < ' ' || *at == 0x7f)
			*at = '?';
	fprintf(stream, "%s\n", line);
}

struct frame_text {
	char text[sizeof(struct frame) + 64];
};

static struct frame_text frame_text(const struct frame *frame)
{
	const char *space = frame->function[0] ? " " : "";
	struct frame_text result;

	if (frame->file[0])
		snprintf(result.text, sizeof(result.text), "%s%s%s:%u", frame->function, space,
			 frame->file, frame->line);
	else
		snprintf(result.text, sizeof(result.text), "%s%s(%s+%#" PRIx64 ")", frame->function,
			 space, frame->object, frame->offset);
	return result;
}

/* The program's own call, past what <infiniband/verbs.h> has inlined. NULL if none is known. */
static const struct frame *blamed_frame(const struct recorded_stacks *stacks)
{
	const struct frames *frames = &stacks->stack[0].frames;

	for (uint32_t i = 0; i < frames->count; i++) {
		const char *function = frames->frame[i].function;

		if (strncmp(function + strspn(function, "_"), "ibv_", 4) != 0)
			return &frames->frame[i];
	}
	return NULL;
}

static void print_subject(FILE *stream, const struct finding_facts *facts)
{
	char qp[32] = "", request[48] = "", bytes[64] = "";

	if (facts->qp_num)
		snprintf(qp, sizeof(qp), "QP %u, ", facts->qp_num);
	if (facts->has_wr_id)
		snprintf(request, sizeof(request), "wr_id %#" PRIx64 ", ", facts->wr_id);
	if (facts->length)
		snprintf(bytes, sizeof(bytes), "%" PRIu64 " byte%s at %#" PRIx64 ", ",
			 facts->length, facts->length == 1 ? "" : "s", facts->address);
	print_line(stream, "  %s%s%sin %s with seed %" PRIu64, qp, request, bytes, facts->program,
		   facts->seed);
}

void check_print_finding(FILE *stream, const char *prefix, const struct finding_facts *facts,
			 const struct recorded_stacks *stacks)
{
	print_line(stream, "%s: ERROR: %s: %s", prefix, check_rules[facts->rule].name,
		   facts->message);
	print_line(stream, "  On a card, %s.", check_rules[facts->rule].harm);
	print_subject(stream, facts);
	for (int i = 0; i < FINDING_STACKS && stacks->stack[i].what[0]; i++) {
		const struct recorded_stack *stack = &stacks->stack[i];

		print_line(stream, "  %s at:", stack->what);
		for (uint32_t j = 0; j < stack->frames.count; j++)
			print_line(stream, "    #%u %s", j,
				   frame_text(&stack->frames.frame[j]).text);
	}
}

static const char *plural(uint64_t count)
{
	return count == 1 ? "" : "s";
}

uint64_t check_print_summary(FILE *stream, const char *prefix, const struct check_record *record,
			     uint64_t seed)
{
	uint64_t shown = 0, suppressed = 0, unlisted = record->unlisted;
	struct finding_copy *finding = malloc(sizeof(*finding));

	if (!finding)
		return record->findings_used;
	for (uint32_t at = 0; check_record_next(record, &at, finding);) {
		const struct frame *frame = blamed_frame(&finding->stacks);

		suppressed += finding->suppressed;
		if (finding->suppressed)
			continue;
		shown++;
		print_line(stream, "%s: SUMMARY: %s, %" PRIu64 " time%s%s%s", prefix, finding->rule,
			   finding->count, plural(finding->count), frame ? ", in " : ": ",
			   frame ? frame_text(frame).text : finding->facts.message);
	}
	free(finding);
	if (unlisted)
		print_line(stream,
			   "%s: SUMMARY: %" PRIu64 " more came after the first %d findings, and "
			   "could be neither shown nor suppressed",
			   prefix, unlisted, CHECK_FINDINGS);
	if (shown || suppressed)
		print_line(stream,
			   "%s: %" PRIu64 " finding%s and %" PRIu64
			   " suppressed, with seed %" PRIu64,
			   prefix, shown, plural(shown), suppressed, seed);
	return shown + !!unlisted;
}
