// SPDX-License-Identifier: BSD-2-Clause
/* Parses a setting of faults. Nothing here depends on the program's locale. */
#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "providers/soft/abi/fault_setting.h"
#include "util/compiler.h"

#define FORMS                                                                                   \
	"port=down, port=up, unplug, qp=NUMBER[:STATUS], qp=all[:STATUS], request=N[:STATUS], " \
	"alloc=N, lose=PERCENT%, lose-ack=PERCENT%, lose-cm=PERCENT%, delay=TIME[-TIME], "      \
	"seed=N or clear; each may begin with DEVICE: and end in @TIME or @N, and commas part " \
	"them"
#define TIMES "a TIME such as 250us, 10ms or 1.5s, of at most 86400s"
#define COUNTS "a whole number from 1"

#define MILLION UINT64_C(1000000)
#define LONGEST_TIME (MILLION * 1000 * 86400)

/* Those with which a device can end a send request of any kind. */
static const struct {
	const char *name;
	enum ibv_wc_status status;
} statuses[] = {
	{ "retry_exc_err", IBV_WC_RETRY_EXC_ERR },
	{ "rnr_retry_exc_err", IBV_WC_RNR_RETRY_EXC_ERR },
	{ "rem_access_err", IBV_WC_REM_ACCESS_ERR },
	{ "rem_inv_req_err", IBV_WC_REM_INV_REQ_ERR },
	{ "rem_op_err", IBV_WC_REM_OP_ERR },
	{ "bad_resp_err", IBV_WC_BAD_RESP_ERR },
	{ "loc_len_err", IBV_WC_LOC_LEN_ERR },
	{ "loc_prot_err", IBV_WC_LOC_PROT_ERR },
	{ "loc_qp_op_err", IBV_WC_LOC_QP_OP_ERR },
	{ "fatal_err", IBV_WC_FATAL_ERR },
	{ "general_err", IBV_WC_GENERAL_ERR },
};

struct parser {
	struct fault *fault;
	struct anyverbs_text *complaint;
};

static bool expected(const struct parser *parser, const char *word, const char *what)
{
	snprintf(parser->complaint->text, sizeof(parser->complaint->text),
		 "in '%s', '%.64s' must be %.400s", parser->fault->text, word, what);
	return false;
}

/* Ends @text at @mark. Returns what followed, or NULL. */
static char *split(char *text, char mark)
{
	char *rest = strchr(text, mark);

	if (rest)
		*rest++ = '\0';
	return rest;
}

/* Returns what follows the digits, or NULL if there are none or too many. */
static const char *read_digits(const char *text, unsigned int base, uint64_t *value)
{
	static const char digits[] = "0123456789abcdef";
	const char *start = text, *digit;

	for (*value = 0; (digit = memchr(digits, *text, base)); text++)
		if (__builtin_mul_overflow(*value, base, value) ||
		    __builtin_add_overflow(*value, digit - digits, value))
			return NULL;
	return text == start ? NULL : text;
}

static bool is_number(const char *text, uint64_t least, uint64_t most, uint64_t *value)
{
	bool hexadecimal = !strncmp(text, "0x", 2);
	const char *end = read_digits(hexadecimal ? text + 2 : text, hexadecimal ? 16 : 10, value);

	return end && !*end && *value >= least && *value <= most;
}

/* Whether @text is a decimal and then @unit, of which one is worth @scale, a power of ten. */
static bool is_amount(const char *text, const char *unit, uint64_t scale, uint64_t *value)
{
	text = read_digits(text, 10, value);
	if (!text || __builtin_mul_overflow(*value, scale, value) || *value > LONGEST_TIME)
		return false;
	if (*text == '.')
		for (text++; *text >= '0' && *text <= '9' && (scale /= 10); text++)
			*value += (*text - '0') * scale;
	return !strcmp(text, unit);
}

static bool is_time(const char *text, uint64_t *nanoseconds)
{
	return is_amount(text, "us", 1000, nanoseconds) ||
	       is_amount(text, "ms", MILLION, nanoseconds) ||
	       is_amount(text, "s", 1000 * MILLION, nanoseconds);
}

static bool parse_status(const struct parser *parser, const char *word)
{
	static const char prefix[] = "ibv_wc_";
	char names[400] = "a STATUS, with or without IBV_WC_:";
	size_t length = strlen(names);

	if (!word)
		return true;
	for (size_t i = 0; i < ARRAY_SIZE(statuses); i++) {
		if (!strcmp(word + (strncmp(word, prefix, strlen(prefix)) ? 0 : strlen(prefix)),
			    statuses[i].name)) {
			parser->fault->status = statuses[i].status;
			return true;
		}
		length += snprintf(names + length, sizeof(names) - length, "%s %s", i ? "," : "",
				   statuses[i].name);
	}
	return expected(parser, word, names);
}

static bool parse_port(const struct parser *parser, char *value)
{
	parser->fault->value = !strcmp(value, "down");
	return parser->fault->value || !strcmp(value, "up") ||
	       expected(parser, value, "down or up");
}

static bool parse_qp(const struct parser *parser, char *value)
{
	const char *status = split(value, ':');

	if (strcmp(value, "all") != 0 && !is_number(value, 1, 0xffffff, &parser->fault->value))
		return expected(parser, value, "all, or a QP's number from 1 to 0xffffff");
	return parse_status(parser, status);
}

static bool parse_count(const struct parser *parser, char *value)
{
	return is_number(value, 1, INT64_MAX, &parser->fault->value) ||
	       expected(parser, value, COUNTS);
}

static bool parse_request(const struct parser *parser, char *value)
{
	const char *status = split(value, ':');

	parser->fault->status = IBV_WC_RETRY_EXC_ERR;
	return parse_count(parser, value) && parse_status(parser, status);
}

static bool parse_lose(const struct parser *parser, char *value)
{
	uint64_t *chance = &parser->fault->value;

	return (is_amount(value, "%", CERTAIN / 100, chance) && *chance <= CERTAIN) ||
	       expected(parser, value, "a percentage from 0% to 100%, such as 0.5%");
}

static bool parse_delay(const struct parser *parser, char *value)
{
	const char *longest = split(value, '-') ?: value;
	struct fault *fault = parser->fault;

	if (!is_time(value, &fault->value))
		return expected(parser, value, TIMES);
	if (!is_time(longest, &fault->longest))
		return expected(parser, longest, TIMES);
	return fault->longest >= fault->value ||
	       expected(parser, longest, "no shorter than the TIME before it");
}

static bool parse_seed(const struct parser *parser, char *value)
{
	return is_number(value, 0, UINT64_MAX, &parser->fault->value) ||
	       expected(parser, value, "a whole number below 2^64");
}

static const struct {
	const char *name;
	bool (*parse)(const struct parser *parser, char *value); /* NULL if it takes none */
} kinds[] = {
	[FAULT_PORT] = { "port", parse_port },
	[FAULT_LOSE] = { "lose", parse_lose },
	[FAULT_LOSE_ACK] = { "lose-ack", parse_lose },
	[FAULT_LOSE_CM] = { "lose-cm", parse_lose },
	[FAULT_DELAY] = { "delay", parse_delay },
	[FAULT_UNPLUG] = { "unplug", NULL },
	[FAULT_QP] = { "qp", parse_qp },
	[FAULT_REQUEST] = { "request", parse_request },
	[FAULT_ALLOC] = { "alloc", parse_count },
	[FAULT_SEED] = { "seed", parse_seed },
	[FAULT_CLEAR] = { "clear", NULL },
};

/* Takes DEVICE: or DEVICE/PORT: off @text. Returns the rest, or NULL. */
static char *parse_target(const struct parser *parser, char *text)
{
	char *colon = memrchr(text, ':', strcspn(text, "=")), *port;
	uint64_t number = 0;

	if (!colon || colon == text)
		return text;
	*colon = '\0';
	port = split(text, '/');
	if (port && (!*text || !is_number(port, 1, UINT8_MAX, &number) ||
		     strncmp(colon + 1, "port=", strlen("port=")) != 0)) {
		expected(parser, port,
			 "a port's number between a device and :port=down or :port=up");
		return NULL;
	}
	parser->fault->device_length = strlen(text);
	parser->fault->port = number;
	return colon + 1;
}

bool fault_is_for(const struct fault *fault, const char *name, size_t length)
{
	return !fault->device_length ||
	       (fault->device_length == length && !strncasecmp(fault->text, name, length));
}

static bool parse_fault(const struct parser *parser)
{
	struct fault *fault = parser->fault;
	char copy[sizeof(fault->text)], *name, *when, *value;

	name = parse_target(parser, memcpy(copy, fault->text, sizeof(copy)));
	if (!name)
		return false;
	when = split(name, '@');
	value = split(name, '=');
	while (fault->kind < ARRAY_SIZE(kinds) && strcmp(name, kinds[fault->kind].name) != 0)
		fault->kind++;
	if (fault->kind == ARRAY_SIZE(kinds) || !value != !kinds[fault->kind].parse) {
		snprintf(parser->complaint->text, sizeof(parser->complaint->text),
			 "'%s' is no fault; write %s", fault->text, FORMS);
		return false;
	}
	if (value && !kinds[fault->kind].parse(parser, value))
		return false;
	if (!when || is_time(when, &fault->after_nanoseconds))
		return true;
	fault->after_nanoseconds = 0;
	return is_number(when, 1, INT64_MAX, &fault->at_request) ||
	       expected(parser, when, TIMES ", or the number of a request, from 1");
}

/* Copies one fault's text. Returns the comma or NUL that ends it, or NULL if it is too long. */
static const char *normalise(const char *text, struct fault *fault)
{
	size_t length = 0;

	for (; *text && *text != ','; text++) {
		if (strchr(" \t\n\r", *text))
			continue;
		if (length == sizeof(fault->text) - 1)
			return NULL;
		fault->text[length++] = (char)(*text >= 'A' && *text <= 'Z' ? *text | 0x20 : *text);
	}
	return text;
}

bool setting_parse(const char *text, struct setting *setting, struct anyverbs_text *complaint)
{
	bool fits = strlen(text) < MAX_SETTING;

	for (setting->count = 0; fits && setting->count < MAX_FAULTS; text++) {
		const struct parser parser = { &setting->faults[setting->count++], complaint };

		*parser.fault = (struct fault){ 0 };
		text = normalise(text, parser.fault);
		if (!text)
			return expected(&parser, parser.fault->text, "shorter, and one of " FORMS);
		if (!parse_fault(&parser))
			return false;
		if (!*text)
			return true;
	}
	snprintf(complaint->text, sizeof(complaint->text),
		 "a setting holds at most %d faults, in %d bytes", MAX_FAULTS, MAX_SETTING - 1);
	return false;
}
