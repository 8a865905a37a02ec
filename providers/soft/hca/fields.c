// SPDX-License-Identifier: BSD-2-Clause
#include <errno.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>

#include "providers/soft/hca/fields.h"

#define MAX_PKEYS 128
#define MAX_COMP_VECTORS 1024
#define MAX_TIMEOUT 31

/* After the end of a list comes what a refusal says of it. */
static const struct word transports[] = {
	{ "infiniband", IBV_TRANSPORT_IB },
	{ "iwarp", IBV_TRANSPORT_IWARP },
	{ "usnic", IBV_TRANSPORT_USNIC },
	{ "unspecified", IBV_TRANSPORT_UNSPECIFIED },
	{ 0 },
	{ .text = "InfiniBand, iWARP, usNIC or unspecified" },
};

static const struct word atomics[] = {
	{ "atomic_none", IBV_ATOMIC_NONE },
	{ "atomic_hca", IBV_ATOMIC_HCA },
	{ "atomic_hca_reply_be", IBV_ATOMIC_HCA },
	{ "atomic_glob", IBV_ATOMIC_GLOB },
	{ 0 },
	{ .text = "ATOMIC_NONE, ATOMIC_HCA or ATOMIC_GLOB" },
};

static const struct word qp_types[] = {
	{ "rc", QP_TYPE_BIT(RC) },	     { "uc", QP_TYPE_BIT(UC) },
	{ "ud", QP_TYPE_BIT(UD) },	     { 0 },
	{ .text = "some of RC, UC and UD" },
};

/* A port that waits for a subnet manager carries no more than one that is down. */
static const struct word states[] = {
	{ "port_active", IBV_PORT_ACTIVE },
	{ "port_active_defer", IBV_PORT_ACTIVE },
	{ "port_down", IBV_PORT_DOWN },
	{ "port_init", IBV_PORT_DOWN },
	{ "port_armed", IBV_PORT_DOWN },
	{ "port_nop", IBV_PORT_DOWN },
	{ 0 },
	{ .text = "PORT_ACTIVE, PORT_DOWN, PORT_INIT or PORT_ARMED" },
};

static const struct word mtus[] = {
	{ "256", IBV_MTU_256 },
	{ "512", IBV_MTU_512 },
	{ "1024", IBV_MTU_1024 },
	{ "2048", IBV_MTU_2048 },
	{ "4096", IBV_MTU_4096 },
	{ 0 },
	{ .text = "256, 512, 1024, 2048 or 4096" },
};

static const struct word link_layers[] = {
	{ "ethernet", IBV_LINK_LAYER_ETHERNET },
	{ "infiniband", IBV_LINK_LAYER_INFINIBAND },
	{ "ib", IBV_LINK_LAYER_INFINIBAND },
	{ "unspecified", IBV_LINK_LAYER_ETHERNET },
	{ 0 },
	{ .text = "Ethernet or InfiniBand" },
};

static const struct word paging[] = {
	{ "odp_support", IBV_ODP_SUPPORT },
	{ "odp_support_implicit", IBV_ODP_SUPPORT_IMPLICIT },
	{ 0 },
};

static const struct word paged[] = {
	{ "support_send", IBV_ODP_SUPPORT_SEND },
	{ "support_recv", IBV_ODP_SUPPORT_RECV },
	{ "support_write", IBV_ODP_SUPPORT_WRITE },
	{ "support_read", IBV_ODP_SUPPORT_READ },
	{ "support_atomic", IBV_ODP_SUPPORT_ATOMIC },
	{ "support_srq", IBV_ODP_SUPPORT_SRQ_RECV },
	{ "support_flush", IBV_ODP_SUPPORT_FLUSH },
	{ "support_atomic_write", IBV_ODP_SUPPORT_ATOMIC_WRITE },
	{ 0 },
};

#define PLACE(type, member) .offset = offsetof(type, member), .size = sizeof(((type *)0)->member)
#define AT(member) PLACE(struct profile, member)
#define DEVICE(name, form) #name, .syntax = SYNTAX_##form, AT(device.orig_attr.name)
#define PORT(name, form) \
#name, .syntax = SYNTAX_##form, .of_port = true, PLACE(struct ibv_port_attr, name)
#define PAGED(name)                                                                       \
#name, .syntax = SYNTAX_WORDS_BELOW, AT(device.odp_caps.per_transport_caps.name), \
	       .words = paged

const struct field fields[] = {
	[FIELD_PART] = { "vendor_part_id", .syntax = SYNTAX_NUMBER },
	[FIELD_TRANSPORT] = { "transport", .syntax = SYNTAX_WORD, .words = transports },
	[FIELD_PORT_COUNT] = { DEVICE(phys_port_cnt, NUMBER), .least = 1, .most = MAX_PORTS },
	[FIELD_MAX_SGE] = { DEVICE(max_sge, NUMBER), .least = 1 },
	[FIELD_CAPS_EX] = { "device_cap_flags_ex", .syntax = SYNTAX_MASK },
	[FIELD_DEVICE_MEMORY] = { "maximum available device memory", .syntax = SYNTAX_NUMBER,
				  AT(device.max_dm_size) },
	[FIELD_COMP_VECTORS] = { "num_comp_vectors", .syntax = SYNTAX_NUMBER, AT(comp_vectors),
				 .least = 1, .most = MAX_COMP_VECTORS },
	[FIELD_TIMESTAMPS] = { "completion timestamp_mask", .syntax = SYNTAX_NUMBER },
	/* No query gives these two, so they are lines of our own. */
	[FIELD_QP_TYPES] = { "qp_types", .syntax = SYNTAX_WORDS, AT(qp_types), .words = qp_types },
	[FIELD_MAX_INLINE] = { "max_inline_data", .syntax = SYNTAX_NUMBER, AT(max_inline_data),
			       .least = 1 },
	[FIELD_STATE] = { PORT(state, WORD), .words = states, .most = IBV_PORT_ACTIVE },
	[FIELD_LID] = { "port_lid", .syntax = SYNTAX_NUMBER, .of_port = true },
	[FIELD_LINK_LAYER] = { PORT(link_layer, WORD), .words = link_layers },
	[FIELD_GIDS_LINK_LOCAL_FIRST] = { "GID[0]", .syntax = SYNTAX_NONE, .of_port = true },
	[FIELD_GIDS_PAIRED] = { "GID[1]", .syntax = SYNTAX_NONE, .of_port = true },
	[FIELD_GIDS_FIRST_IPV4] = { "GID[]", .syntax = SYNTAX_NONE, .of_port = true },
	{ DEVICE(max_mr_size, NUMBER) },
	{ DEVICE(page_size_cap, MASK) },
	{ DEVICE(max_qp, NUMBER) },
	{ DEVICE(max_qp_wr, NUMBER), .least = 1 },
	{ DEVICE(device_cap_flags, MASK) },
	{ DEVICE(max_sge_rd, NUMBER) },
	{ DEVICE(max_cq, NUMBER) },
	{ DEVICE(max_cqe, NUMBER) },
	{ DEVICE(max_mr, NUMBER) },
	{ DEVICE(max_pd, NUMBER) },
	{ DEVICE(max_qp_rd_atom, NUMBER) },
	{ DEVICE(max_res_rd_atom, NUMBER) },
	{ DEVICE(max_qp_init_rd_atom, NUMBER) },
	{ DEVICE(atomic_cap, WORD), .words = atomics },
	{ DEVICE(max_mw, NUMBER) },
	{ DEVICE(max_mcast_grp, NUMBER) },
	{ DEVICE(max_mcast_qp_attach, NUMBER) },
	{ DEVICE(max_total_mcast_qp_attach, NUMBER) },
	{ DEVICE(max_ah, NUMBER), .zero_is_unreported = true },
	{ DEVICE(max_srq, NUMBER) },
	{ DEVICE(max_srq_wr, NUMBER) },
	{ DEVICE(max_srq_sge, NUMBER), .zero_is_unreported = true },
	{ DEVICE(max_pkeys, NUMBER), .most = MAX_PKEYS },
	{ DEVICE(local_ca_ack_delay, NUMBER), .most = MAX_TIMEOUT },
	{ "general_odp_caps", .syntax = SYNTAX_WORDS_BELOW, AT(device.odp_caps.general_caps),
	  .words = paging },
	{ PAGED(rc_odp_caps) },
	{ PAGED(uc_odp_caps) },
	{ PAGED(ud_odp_caps) },
	{ "xrc_odp_caps", .syntax = SYNTAX_WORDS_BELOW, AT(device.xrc_odp_caps), .words = paged },
	{ PORT(max_mtu, WORD), .words = mtus },
	{ PORT(active_mtu, WORD), .words = mtus },
	{ PORT(max_msg_sz, NUMBER) },
	{ PORT(max_vl_num, CODE), .most = UINT8_MAX },
	{ PORT(pkey_tbl_len, NUMBER), .most = MAX_PKEYS },
	{ PORT(gid_tbl_len, NUMBER), .least = 1 },
	{ PORT(subnet_timeout, NUMBER), .most = MAX_TIMEOUT },
	{ PORT(active_width, CODE), .most = 16 },
	{ PORT(active_speed, CODE), .most = 128 },
	/* Offloads, which are read only to say that there are none. */
	{ "max_tso", .syntax = SYNTAX_NUMBER, AT(device.tso_caps.max_tso) },
	{ "max_num_tags", .syntax = SYNTAX_NUMBER, AT(device.tm_caps.max_num_tags) },
};

enum field_id field_find(const char *key)
{
	enum field_id id = 0;

	while (id < FIELDS && strcmp(fields[id].key, key) != 0)
		id++;
	return id;
}

/* A comment may follow a value. */
static bool is_end(const char *text)
{
	return strchr(" #/(<;`*", *text) || (*text == ',' && (text[1] < '0' || text[1] > '9'));
}

const struct word *field_word(const struct field *field, const char *text)
{
	for (const struct word *word = field->words; word->text; word++) {
		size_t length = strlen(word->text);

		if (!strncmp(text, word->text, length) && is_end(text + length))
			return word;
	}
	return NULL;
}

/* Returns what follows the number, or NULL. */
static const char *read_number(const char *text, uint64_t *number)
{
	char *end;

	if (*text < '0' || *text > '9')
		return NULL;
	errno = 0;
	*number = strtoull(text, &end, text[1] == 'x' ? 16 : 10);
	return errno ? NULL : end;
}

static bool parse_words(const struct field *field, const char *text, uint64_t *number)
{
	const struct word *word;

	for (; (word = field_word(field, text)); text += strspn(text, ", ")) {
		*number |= word->value;
		text += strlen(word->text);
	}
	return *number && is_end(text);
}

bool field_parse(const struct field *field, const char *text, uint64_t *number)
{
	const struct word *word;

	*number = 0;
	switch (field->syntax) {
	case SYNTAX_NUMBER:
	case SYNTAX_MASK:
		text = read_number(text, number);
		return text && (is_end(text) || !strncmp(text, "bytes", 5)) &&
		       *number >= field->least;
	case SYNTAX_CODE:
		text = strchr(text, '(');
		text = text ? read_number(text + 1, number) : NULL;
		return text && *text == ')';
	case SYNTAX_WORD:
		word = field_word(field, text);
		*number = word ? word->value : 0;
		return word;
	case SYNTAX_WORDS:
		return parse_words(field, text, number);
	default:
		return true;
	}
}

const char *field_expects(const struct field *field)
{
	const struct word *word = field->words;

	if (field->syntax == SYNTAX_CODE)
		return "a name and then its number in brackets";
	if (!word)
		return field->least ? "a whole number from 1" : "a whole number";
	while (word->text)
		word++;
	return word[1].text;
}
