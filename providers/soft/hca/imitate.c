// SPDX-License-Identifier: BSD-2-Clause
#include <inttypes.h>
#include <stdio.h>

#include "providers/soft/abi/like.h"
#include "providers/soft/hca/imitate.h"
#include "util/compiler.h"

/* The kernel's bits of device_cap_flags_ex for both kinds of flush, and for atomic write. */
#define PLACEMENT_CAPS (UINT64_C(7) << 38)
#define WINDOW_CAPS \
	(IBV_DEVICE_MEM_WINDOW | IBV_DEVICE_MEM_WINDOW_TYPE_2A | IBV_DEVICE_MEM_WINDOW_TYPE_2B)

struct imitation {
	struct profile *profile;
	struct description *description;
	const char *file;
	struct shortfall *shortfall;
};

static bool is_infiniband(const struct value *port)
{
	return port[FIELD_LINK_LAYER].file
		       ? port[FIELD_LINK_LAYER].number == IBV_LINK_LAYER_INFINIBAND
		       : port[FIELD_LID].number;
}

static bool is_iwarp(const struct description *description)
{
	return description->values[0][FIELD_TRANSPORT].number == IBV_TRANSPORT_IWARP;
}

/* Returns NULL for a part that no built-in card stands for. */
static const struct description *find_card(const struct descriptions *cards, uint64_t part,
					   const struct value *port)
{
	switch (part) {
	case 4119: /* ConnectX-5 */
	case 4121: /* ConnectX-5 Ex */
	case 4123: /* ConnectX-6 */
	case 4125: /* ConnectX-6 Dx */
	case 4127: /* ConnectX-6 Lx */
	case 4129: /* ConnectX-7 */
		return cards[is_infiniband(port) ? CARD_CONNECTX_IB : CARD_CONNECTX_ROCE].devices;
	case 5521: /* the E810 with a backplane, */
	case 5522: /* with QSFP */
	case 5523: /* and with SFP */
		return cards[CARD_E810].devices;
	default:
		return NULL;
	}
}

static void fill_row(struct value *row, const struct value *from)
{
	for (enum field_id id = 0; id < FIELDS; id++)
		if (!row[id].file)
			row[id] = from[id];
}

static bool is_empty(const struct value *row)
{
	for (enum field_id id = 0; id < FIELDS; id++)
		if (row[id].file)
			return false;
	return true;
}

static void fill_gaps(struct description *description, const struct descriptions *cards)
{
	const struct value *shown =
		description->values[min(max(description->last_port, 1), MAX_PORTS)];
	struct value *own = description->values[0];
	uint64_t part = own[FIELD_PART].number;
	const struct description *card;

	if (is_iwarp(description) && !own[FIELD_QP_TYPES].file) {
		own[FIELD_QP_TYPES] = own[FIELD_TRANSPORT];
		own[FIELD_QP_TYPES].number = QP_TYPE_BIT(RC);
	}
	/* "ibv_devinfo -i" shows one port of several. */
	for (int port = 1; port <= MAX_PORTS; port++)
		if (is_empty(description->values[port]))
			fill_row(description->values[port], shown);
	for (int port = 1; port <= MAX_PORTS; port++) {
		card = find_card(cards, part, description->values[port]);
		if (card)
			fill_row(description->values[port], card->values[1]);
	}
	card = find_card(cards, part, description->values[1]);
	if (card)
		fill_row(own, card->values[0]);
}

static void name_shortfall(const struct imitation *imitation, enum field_id id,
			   const struct value *asked, const char *given)
{
	struct shortfall *shortfall = imitation->shortfall;
	size_t length = strlen(shortfall->text.text);

	if (asked->file != imitation->file || shortfall->named[id])
		return;
	shortfall->named[id] = true;
	snprintf(shortfall->text.text + length, sizeof(shortfall->text.text) - length,
		 "%s%s %s (line %u)", length ? ", " : "", fields[id].key, given, asked->line);
}

static uint64_t load(const void *place, size_t size)
{
	return size == 1   ? *(const uint8_t *)place
	       : size == 2 ? *(const uint16_t *)place
	       : size == 4 ? *(const uint32_t *)place
			   : *(const uint64_t *)place;
}

static void store(void *place, size_t size, uint64_t number)
{
	if (size == 1)
		*(uint8_t *)place = number;
	else if (size == 2)
		*(uint16_t *)place = number;
	else if (size == 4)
		*(uint32_t *)place = number;
	else
		*(uint64_t *)place = number;
}

/* @target holds soft0's values, which are the most that we have unless the field says otherwise. */
static void apply_row(const struct imitation *imitation, struct value *row, void *target)
{
	for (enum field_id id = 0; id < FIELDS; id++) {
		const struct field *field = &fields[id];
		bool bits = field->syntax == SYNTAX_MASK || field->syntax >= SYNTAX_WORDS;
		void *place = (char *)target + field->offset;
		uint64_t most, given;
		char text[24];

		if (!row[id].file || !field->size)
			continue;
		most = field->most ?: load(place, field->size);
		given = bits ? row[id].number & most : min(row[id].number, most);
		store(place, field->size, given);
		if (given == row[id].number)
			continue;
		snprintf(text, sizeof(text), bits ? "%#" PRIx64 : "%" PRIu64, given);
		name_shortfall(imitation, id, &row[id], text);
		/* The limit is then ours, and not that line's. */
		if (!bits)
			row[id].file = NULL;
	}
}

/* People configure the index of the IPv4 address, so that stays where the file has it. */
static struct gid_layout lay_out_gids(const struct imitation *imitation, const struct value *row,
				      unsigned int table_length)
{
	const struct value *ipv4 = &row[FIELD_GIDS_FIRST_IPV4];
	bool paired = row[FIELD_GIDS_PAIRED].number;
	uint64_t leading = row[FIELD_GIDS_LINK_LOCAL_FIRST].number;

	if (ipv4->file && ipv4->file == imitation->file)
		leading = ipv4->number >> paired;
	/* A short table would have no room for the address behind the others. */
	if (leading >= table_length >> paired)
		return (struct gid_layout){ 0 };
	return (struct gid_layout){ leading, paired };
}

static void imitate_port(const struct imitation *imitation, int number)
{
	struct ibv_port_attr *port = &imitation->profile->ports[number - 1];
	struct value *row = imitation->description->values[number];

	*port = soft0_profile.ports[0];
	apply_row(imitation, row, port);
	port->active_mtu = min(port->active_mtu, port->max_mtu);
	/* iWARP reports none, but the QPs that we give in its place need one. */
	port->pkey_tbl_len = max(port->pkey_tbl_len, 1);
	/* Its one GID is no address, and its connections may have any of the host's. */
	if (is_iwarp(imitation->description))
		port->gid_tbl_len = MAX_GIDS;
	if (is_infiniband(row)) {
		port->link_layer = IBV_LINK_LAYER_INFINIBAND;
		port->port_cap_flags &= ~IBV_PORT_IP_BASED_GIDS;
		port->flags &= ~IBV_QPF_GRH_REQUIRED;
		return;
	}
	imitation->profile->gid_layouts[number - 1] =
		lay_out_gids(imitation, row, port->gid_tbl_len);
}

/* What ibv_devinfo leaves out for a feature that is absent must not be soft0's. */
static void settle_features(struct profile *profile, const struct value *own)
{
	struct ibv_device_attr_ex *device = &profile->device;
	struct ibv_device_attr *basic = &device->orig_attr;

	if (!basic->max_srq) {
		basic->max_srq_wr = basic->max_srq_sge = 0;
		basic->device_cap_flags &= ~(IBV_DEVICE_SRQ_RESIZE | IBV_DEVICE_XRC);
	}
	if (!basic->max_mw)
		basic->device_cap_flags &= ~WINDOW_CAPS;
	if (!(device->odp_caps.general_caps & IBV_ODP_SUPPORT)) {
		memset(&device->odp_caps, 0, sizeof(device->odp_caps));
		device->xrc_odp_caps = 0;
	}
	if (own[FIELD_TIMESTAMPS].file && !own[FIELD_TIMESTAMPS].number)
		device->completion_timestamp_mask = device->hca_core_clock = 0;
	if (own[FIELD_CAPS_EX].file)
		profile->has_placement = own[FIELD_CAPS_EX].number & PLACEMENT_CAPS;
	basic->max_sge_rd = min(basic->max_sge_rd, basic->max_sge);
	basic->max_total_mcast_qp_attach = min(basic->max_total_mcast_qp_attach,
					       basic->max_mcast_grp * basic->max_mcast_qp_attach);
	device->device_cap_flags_ex = basic->device_cap_flags;
	device->phys_port_cnt_ex = basic->phys_port_cnt;
}

void imitate(struct profile *profile, struct description *description,
	     const struct descriptions *cards, const char *file, struct shortfall *shortfall)
{
	const struct imitation imitation = { profile, description, file, shortfall };
	struct ibv_device_attr *basic = &profile->device.orig_attr;
	struct value *own = description->values[0];

	memcpy(profile->name, description->name, sizeof(profile->name));
	profile->description = description;
	fill_gaps(description, cards);
	if (own[FIELD_TRANSPORT].number != IBV_TRANSPORT_IB)
		name_shortfall(&imitation, FIELD_TRANSPORT, &own[FIELD_TRANSPORT], "InfiniBand");
	apply_row(&imitation, own, profile);
	basic->phys_port_cnt = max(basic->phys_port_cnt, min(description->last_port, MAX_PORTS));
	for (int number = 1; number <= basic->phys_port_cnt; number++) {
		imitate_port(&imitation, number);
		basic->max_pkeys = max(basic->max_pkeys, profile->ports[number - 1].pkey_tbl_len);
	}
	settle_features(profile, own);
}
