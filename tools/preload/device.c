// SPDX-License-Identifier: BSD-2-Clause
/* soft0's folder in the kernel's formats. Every value is asked of the device when it is wanted. */
#include <dlfcn.h>
#include <infiniband/verbs.h>
#include <limits.h>
#include <net/if.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "view.h"

#define PORT 1
#define PORT_FOLDER "ports/1/"

/* The library is loaded only into a program that looks into the folder. */
#define VERB(library, name) ((__typeof__(&(name)))dlsym(library, #name))

struct source {
	void *library;
	struct ibv_context *context;
	struct item *item;
};

static __attribute__((format(printf, 3, 4))) void file(const struct source *source,
						       const char *name, const char *format, ...)
{
	char path[sizeof(source->item->path)], text[sizeof(source->item->text)];
	va_list arguments;

	snprintf(path, sizeof(path), DEVICE_FOLDER "/%s", name);
	va_start(arguments, format);
	vsnprintf(text, sizeof(text), format, arguments);
	va_end(arguments);
	view_offer(source->item, path, S_IFREG | 0444, text);
}

static void hex_file(const struct source *source, const char *name, const void *data, size_t size)
{
	const uint8_t *bytes = data;
	char text[sizeof(union ibv_gid) / 2 * 5 + 1];

	for (size_t i = 0; i < size / 2; i++)
		snprintf(text + 5 * i, 6, "%02x%02x:", bytes[2 * i], bytes[2 * i + 1]);
	file(source, name, "%.*s\n", (int)size / 2 * 5 - 1, text);
}

/* Gives zeroes for an empty slot. */
static bool query_gid(const struct source *source, int index, struct ibv_gid_entry *entry)
{
	if (!VERB(source->library, _ibv_query_gid_ex)(source->context, PORT, index, entry, 0,
						      sizeof(*entry)))
		return true;
	*entry = (struct ibv_gid_entry){ 0 };
	return false;
}

static void describe_gids(const struct source *source, int count)
{
	char name[64], interface[IF_NAMESIZE];
	struct ibv_gid_entry entry;

	for (int i = 0; i < count; i++) {
		query_gid(source, i, &entry);
		snprintf(name, sizeof(name), PORT_FOLDER "gids/%d", i);
		hex_file(source, name, &entry.gid, sizeof(entry.gid));
	}
	for (int i = 0; i < count; i++) {
		bool named = query_gid(source, i, &entry) &&
			     if_indextoname(entry.ndev_ifindex, interface);

		snprintf(name, sizeof(name), PORT_FOLDER "gid_attrs/ndevs/%d", i);
		file(source, name, "%s%s", named ? interface : "", named ? "\n" : "");
	}
	for (int i = 0; i < count; i++) {
		const char *type = "";

		if (query_gid(source, i, &entry))
			type = entry.gid_type == IBV_GID_TYPE_ROCE_V2 ? "RoCE v2\n"
								      : "IB/RoCE v1\n";
		snprintf(name, sizeof(name), PORT_FOLDER "gid_attrs/types/%d", i);
		file(source, name, "%s", type);
	}
}

static void describe_rate(const struct source *source, const struct ibv_port_attr *port)
{
	/* Both are indexed by the number of the attribute's one bit. */
	static const int lanes[] = { 1, 4, 8, 12, 2 };
	static const struct {
		const char *name;
		double gbps;
	} speeds[] = { { "SDR", 2.5 }, { "DDR", 5 },  { "QDR", 10 }, { "FDR10", 10 },
		       { "FDR", 14 },  { "EDR", 25 }, { "HDR", 50 }, { "NDR", 100 } };
	int width = ffs(port->active_width & 0x1f) - 1, speed = ffs(port->active_speed) - 1;

	if (width >= 0 && speed >= 0)
		file(source, PORT_FOLDER "rate", "%g Gb/sec (%dX %s)\n",
		     lanes[width] * speeds[speed].gbps, lanes[width], speeds[speed].name);
}

static void describe_port(const struct source *source)
{
	int (*query_port)(struct ibv_context *, uint8_t, struct ibv_port_attr *) =
		dlsym(source->library, "ibv_query_port");
	struct ibv_port_attr port = { 0 };
	__be16 pkey;
	bool up;

	if (query_port(source->context, PORT, &port))
		return;
	up = port.state == IBV_PORT_ACTIVE;
	file(source, PORT_FOLDER "state", "%d: %s\n", port.state, up ? "ACTIVE" : "DOWN");
	file(source, PORT_FOLDER "phys_state", "%d: %s\n", port.phys_state,
	     up ? "LinkUp" : "Disabled");
	file(source, PORT_FOLDER "link_layer", "%s\n",
	     port.link_layer == IBV_LINK_LAYER_ETHERNET ? "Ethernet" : "InfiniBand");
	file(source, PORT_FOLDER "cap_mask", "0x%08x\n", port.port_cap_flags);
	file(source, PORT_FOLDER "lid", "0x%x\n", port.lid);
	file(source, PORT_FOLDER "lid_mask_count", "%d\n", port.lmc);
	file(source, PORT_FOLDER "sm_lid", "0x%x\n", port.sm_lid);
	file(source, PORT_FOLDER "sm_sl", "%d\n", port.sm_sl);
	if (!VERB(source->library, ibv_query_pkey)(source->context, PORT, 0, &pkey))
		file(source, PORT_FOLDER "pkeys/0", "0x%04x\n", be16toh(pkey));
	describe_rate(source, &port);
	describe_gids(source, port.gid_tbl_len);
}

static void describe(const struct source *source)
{
	char path[sizeof(source->item->path)], interface[IF_NAMESIZE];
	struct ibv_device_attr device;
	struct ibv_gid_entry first;

	if (VERB(source->library, ibv_query_device)(source->context, &device))
		return;
	file(source, "node_type", "%d: CA\n", source->context->device->node_type);
	file(source, "node_desc", "anyverbs software device\n");
	file(source, "fw_ver", "%s\n", device.fw_ver);
	hex_file(source, "node_guid", &device.node_guid, sizeof(device.node_guid));
	hex_file(source, "sys_image_guid", &device.sys_image_guid, sizeof(device.sys_image_guid));
	/* The port's state follows the interface of its first GID. */
	if (query_gid(source, 0, &first) && if_indextoname(first.ndev_ifindex, interface)) {
		snprintf(path, sizeof(path), DEVICE_FOLDER "/device/net/%s", interface);
		view_offer(source->item, path, S_IFDIR | 0755, "");
	}
	describe_port(source);
}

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

static struct ibv_context *open_device(void *library)
{
	struct ibv_device **devices = VERB(library, ibv_get_device_list)(NULL);
	struct ibv_context *context = NULL;

	for (int i = 0; devices && devices[i] && !context; i++)
		if (!strcmp(devices[i]->name, DEVICE_NAME))
			context = VERB(library, ibv_open_device)(devices[i]);
	VERB(library, ibv_free_device_list)(devices);
	return context;
}

/* No context is kept: its thread and descriptors would surprise a program that forks or unshares.
 */
void device_describe(struct item *item)
{
	struct source source = { .library = load_library(), .item = item };
	int cancel_state;

	if (!source.library)
		return;
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
	source.context = open_device(source.library);
	if (source.context) {
		describe(&source);
		VERB(source.library, ibv_close_device)(source.context);
	}
	dlclose(source.library);
	pthread_setcancelstate(cancel_state, NULL);
}
