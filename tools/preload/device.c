// SPDX-License-Identifier: BSD-2-Clause
/* A software device's attributes in the kernel's formats. Each is asked for when it is wanted. */
#include <dlfcn.h>
#include <inttypes.h>
#include <limits.h>
#include <net/if.h>
#include <time.h>

#include "device.h"
#include "util/phys_state.h"
#include "util/software_list.h"

#define EMPTY_MARGIN 8
#define EMPTY_LASTS_MS 200

/* It is loaded only into a program that looks for a software device. */
static _Atomic(void *) library;
/* No lock, so that a fork() in another thread cannot leave one held. */
static _Atomic(struct device *) devices;

#define VERB(name) ((__typeof__(&(name)))dlsym(library, #name))
#define SHOW(...) snprintf(text, ATTRIBUTE_SIZE, __VA_ARGS__)

/* The one beside us, whatever other libibverbs the program may have. */
static void *load_library(void)
{
	static const char anchor;
	char path[PATH_MAX];
	const char *slash;
	Dl_info self;

	slash = dladdr(&anchor, &self) ? strrchr(self.dli_fname, '/') : NULL;
	if (!slash)
		return NULL;
	snprintf(path, sizeof(path), "%.*s/libibverbs.so.1", (int)(slash - self.dli_fname),
		 self.dli_fname);
	return dlopen(path, RTLD_NOW | RTLD_NODELETE);
}

struct device *devices_get(void)
{
	struct device *found, *next;
	struct ibv_device **list;
	int count;

	if (devices)
		return devices;
	library = library ?: load_library();
	errno = ENOENT;
	list = library ? VERB(anyverbs_software_list)(&count) : NULL;
	if (!list)
		return NULL;
	next = found = calloc(count + 1, sizeof(*found));
	/* Our library's devices outlast its lists. */
	for (int i = 0; found && i < count; i++)
		if (may_name_device(list[i]->name))
			next++->ibv = list[i];
	VERB(ibv_free_device_list)(list);
	if (!atomic_compare_exchange_strong(&devices, &(struct device *){ NULL }, found))
		free(found);
	return devices;
}

static int query_port(struct ibv_context *context, int number, struct ibv_port_attr *port)
{
	/* The export, which the header's macro of this name hides. */
	int (*query)(struct ibv_context *, uint8_t, struct ibv_port_attr *) =
		dlsym(library, "ibv_query_port");

	*port = (struct ibv_port_attr){ 0 };
	return query(context, number, port);
}

/* No context is kept: its thread and descriptors would upset a program that forks or unshares. */
static void close_device(struct ibv_context *context, int error)
{
	VERB(ibv_close_device)(context);
	errno = error;
}

bool device_measure(struct device *device)
{
	struct ibv_context *context;
	struct ibv_device_attr attr;
	struct ibv_port_attr port;
	int error;

	if (device->port_count)
		return true;
	context = VERB(ibv_open_device)(device->ibv);
	if (!context)
		return false;
	error = VERB(ibv_query_device)(context, &attr);
	for (int number = 1; !error && number <= attr.phys_port_cnt; number++) {
		error = query_port(context, number, &port);
		device->ports[number].gids = port.gid_tbl_len;
		device->ports[number].pkeys = port.pkey_tbl_len;
	}
	close_device(context, error);
	if (error)
		return false;
	device->node_guid = be64toh(attr.node_guid);
	device->port_count = attr.phys_port_cnt;
	return true;
}

static int show_hex(char *text, const void *data, int size)
{
	const uint8_t *bytes = data;
	int length = 0;

	for (int i = 0; i < size; i += 2)
		length += snprintf(text + length, 6, "%02x%02x%c", bytes[i], bytes[i + 1],
				   i + 2 < size ? ':' : '\n');
	return length;
}

static int show_of_device(struct ibv_context *context, enum attribute attribute, char *text)
{
	struct ibv_device_attr device;
	int error = VERB(ibv_query_device)(context, &device);

	if (error)
		return refuse(error);
	switch (attribute) {
	case ATTRIBUTE_VENDOR:
		/* Programs expect the 16 bits of PCI. */
		return SHOW("0x%04x\n", device.vendor_id & 0xffff);
	case ATTRIBUTE_DEVICE:
		return SHOW("0x%04x\n", device.vendor_part_id);
	case ATTRIBUTE_REVISION:
		return SHOW("0x%02x\n", device.hw_ver);
	case ATTRIBUTE_FW_VER:
		return SHOW("%s\n", device.fw_ver);
	case ATTRIBUTE_NODE_GUID:
		return show_hex(text, &device.node_guid, sizeof(device.node_guid));
	default:
		return show_hex(text, &device.sys_image_guid, sizeof(device.sys_image_guid));
	}
}

static int show_rate(const struct ibv_port_attr *port, char *text)
{
	/* Both are indexed by the number of the attribute's one bit. */
	static const int lanes[] = { 1, 4, 8, 12, 2 };
	static const struct {
		const char *name;
		int tenths; /* of a Gb/s; a fraction would be printed in the program's locale */
	} speeds[] = { { "SDR", 25 },  { "DDR", 50 },  { "QDR", 100 }, { "FDR10", 100 },
		       { "FDR", 140 }, { "EDR", 250 }, { "HDR", 500 }, { "NDR", 1000 } };
	int width = ffs(port->active_width & 0x1f) - 1, speed = ffs(port->active_speed) - 1, rate;

	if (width < 0 || speed < 0)
		return 0;
	rate = lanes[width] * speeds[speed].tenths;
	return SHOW("%d%s Gb/sec (%dX %s)\n", rate / 10, rate % 10 ? ".5" : "", lanes[width],
		    speeds[speed].name);
}

static int show_of_port(struct ibv_context *context, int number, enum attribute attribute,
			char *text)
{
	struct ibv_port_attr port;
	int error = query_port(context, number, &port);
	bool up = port.state == IBV_PORT_ACTIVE;

	if (error)
		return refuse(error);
	switch (attribute) {
	case ATTRIBUTE_STATE:
		return SHOW("%d: %s\n", port.state, up ? "ACTIVE" : "DOWN");
	case ATTRIBUTE_PHYS_STATE:
		return SHOW("%d: %s\n", port.phys_state,
			    up					    ? "LinkUp"
			    : port.phys_state == PHYS_STATE_POLLING ? "Polling"
								    : "Disabled");
	case ATTRIBUTE_LINK_LAYER:
		return SHOW("%s\n",
			    port.link_layer == IBV_LINK_LAYER_ETHERNET ? "Ethernet" : "InfiniBand");
	case ATTRIBUTE_RATE:
		return show_rate(&port, text);
	case ATTRIBUTE_CAP_MASK:
		return SHOW("0x%08x\n", port.port_cap_flags);
	case ATTRIBUTE_LID:
		return SHOW("0x%x\n", port.lid);
	case ATTRIBUTE_LMC:
		return SHOW("%d\n", port.lmc);
	case ATTRIBUTE_SM_LID:
		return SHOW("0x%x\n", port.sm_lid);
	default:
		return SHOW("%d\n", port.sm_sl);
	}
}

static int show_pkey(struct ibv_context *context, const struct place *place, char *text)
{
	__be16 pkey;

	if (VERB(ibv_query_pkey)(context, place->port, place->index, &pkey))
		return -1;
	return SHOW("0x%04x\n", be16toh(pkey));
}

static unsigned int milliseconds(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return (unsigned int)now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

/*
 * Programs read all 256 slots, and a context for each is slow. New addresses take the lowest
 * slots, so those well past the last address stay empty for a moment.
 */
static bool is_known_empty(const struct place *place)
{
	int from = place->device->ports[place->port].empty_from;

	return from && place->index >= from &&
	       milliseconds() - place->device->ports[place->port].empty_seen_ms < EMPTY_LASTS_MS;
}

static bool query_gid(struct ibv_context *context, int port, int index, struct ibv_gid_entry *entry)
{
	return !VERB(_ibv_query_gid_ex)(context, port, index, entry, 0, sizeof(*entry));
}

static void note_empty_slots(struct ibv_context *context, const struct place *place)
{
	int used = place->device->ports[place->port].gids;
	struct ibv_gid_entry entry;

	while (used && !query_gid(context, place->port, used - 1, &entry))
		used--;
	place->device->ports[place->port].empty_from = used + EMPTY_MARGIN;
	place->device->ports[place->port].empty_seen_ms = milliseconds();
}

/* @context is NULL for a slot that is known to be empty. */
static int show_of_gid(struct ibv_context *context, const struct place *place,
		       enum attribute attribute, char *text)
{
	char interface[IF_NAMESIZE];
	struct ibv_gid_entry entry;
	bool empty = !context || !query_gid(context, place->port, place->index, &entry);

	if (empty && context && place->index >= place->device->ports[place->port].empty_from)
		note_empty_slots(context, place);
	if (attribute == ATTRIBUTE_GID)
		return show_hex(text, empty ? &(union ibv_gid){ 0 } : &entry.gid,
				sizeof(entry.gid));
	if (empty)
		return 0;
	if (attribute == ATTRIBUTE_GID_TYPE)
		return SHOW("%s\n",
			    entry.gid_type == IBV_GID_TYPE_ROCE_V2 ? "RoCE v2" : "IB/RoCE v1");
	return if_indextoname(entry.ndev_ifindex, interface) ? SHOW("%s\n", interface) : 0;
}

/* A software device is as near to one processor as to another. */
static int show_processors(bool as_mask, char *text)
{
	int count = (int)min(sysconf(_SC_NPROCESSORS_CONF), 8192), length;

	if (!as_mask)
		return count > 1 ? SHOW("0-%d\n", count - 1) : SHOW("0\n");
	length = SHOW("%x", UINT32_MAX >> (-count & 31));
	for (; count > 32; count -= 32)
		length += snprintf(text + length, 10, ",ffffffff");
	return length + snprintf(text + length, 2, "\n");
}

static int show_counter(const struct place *place, enum counter counter, int unit, char *text)
{
	uint64_t value;

	return counter_read(place, counter, &value) ? SHOW("%" PRIu64 "\n", value / unit) : -1;
}

static int show_with_context(const struct place *place, enum attribute attribute, char *text)
{
	struct ibv_context *context = VERB(ibv_open_device)(place->device->ibv);
	int length;

	if (!context)
		return -1;
	if (attribute < ATTRIBUTE_STATE)
		length = show_of_device(context, attribute, text);
	else if (attribute < ATTRIBUTE_PKEY)
		length = show_of_port(context, place->port, attribute, text);
	else if (attribute == ATTRIBUTE_PKEY)
		length = show_pkey(context, place, text);
	else
		length = show_of_gid(context, place, attribute, text);
	close_device(context, errno);
	return length;
}

int device_show(const struct place *place, enum attribute attribute, char *text)
{
	switch (attribute) {
	case ATTRIBUTE_LOCAL_CPULIST:
	case ATTRIBUTE_LOCAL_CPUS:
		return show_processors(attribute == ATTRIBUTE_LOCAL_CPUS, text);
	/* InfiniBand counts data in units of four bytes. */
	case ATTRIBUTE_XMIT_DATA:
		return show_counter(place, COUNTER_XMIT_BYTES, 4, text);
	case ATTRIBUTE_RCV_DATA:
		return show_counter(place, COUNTER_RCV_BYTES, 4, text);
	case ATTRIBUTE_XMIT_PACKETS:
		return show_counter(place, COUNTER_XMIT_PACKETS, 1, text);
	case ATTRIBUTE_RCV_PACKETS:
		return show_counter(place, COUNTER_RCV_PACKETS, 1, text);
	case ATTRIBUTE_GID:
	case ATTRIBUTE_GID_TYPE:
	case ATTRIBUTE_GID_NDEV:
		return is_known_empty(place) ? show_of_gid(NULL, place, attribute, text)
					     : show_with_context(place, attribute, text);
	default:
		return show_with_context(place, attribute, text);
	}
}
