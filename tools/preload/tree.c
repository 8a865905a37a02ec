// SPDX-License-Identifier: BSD-2-Clause
/* The folders, links and attributes of software devices, laid out as the kernel does a card's. */
#include "device.h"

/*
 * In a node's path these stand for a whole name: '@' a device, '#' a port, '%' a GID's index, '$' a
 * P_Key's, and '*' the interface of a port's first GID. In its text, '@' is the device.
 */
struct node {
	const char *path;
	mode_t mode;
	enum attribute attribute;
	const char *text; /* if it has no attribute */
};

#define PARENT "/sys/devices/" BUS_NAME "/@/"
#define DEVICE PARENT "infiniband/@/"
#define PORT DEVICE "ports/#/"
#define COUNTER PORT "counters/"

#define FOLDER_MODE (S_IFDIR | 0755)
#define LINK(path, target)                                   \
	{                                                    \
		path, S_IFLNK | 0777, ATTRIBUTE_NONE, target \
	}
#define FIXED(path, text)                                       \
	{                                                       \
		path, S_IFREG | 0444, ATTRIBUTE_NONE, text "\n" \
	}
#define LIVE(path, attribute)                                     \
	{                                                         \
		path, S_IFREG | 0444, ATTRIBUTE_##attribute, NULL \
	}

/* What is in one folder must be together. */
static const struct node nodes[] = {
	{ NODE_FOLDER "/@", S_IFCHR | 0666, ATTRIBUTE_NONE, "" },
	LINK(CLASS_FOLDER "/@", "../../devices/" BUS_NAME "/@/infiniband/@"),
	LINK(LEND_VERBS_FOLDER "/@", "../../devices/" BUS_NAME "/@/infiniband_verbs/@"),

	FIXED(PARENT "numa_node", "-1"),
	LIVE(PARENT "local_cpulist", LOCAL_CPULIST),
	LIVE(PARENT "local_cpus", LOCAL_CPUS),
	LIVE(PARENT "vendor", VENDOR),
	LIVE(PARENT "device", DEVICE),
	LIVE(PARENT "subsystem_vendor", VENDOR),
	LIVE(PARENT "subsystem_device", DEVICE),
	LIVE(PARENT "revision", REVISION),
	FIXED(PARENT "class", "0x020000"),
	FIXED(PARENT "modalias", "anyverbs:@"),
	FIXED(PARENT "uevent", "MODALIAS=anyverbs:@"),
	FIXED(PARENT "net/*/dev_id", "0x0"),
	FIXED(PARENT "net/*/dev_port", "0"),
	LINK(PARENT "infiniband_verbs/@/device", "../../../@"),
	FIXED(PARENT "infiniband_verbs/@/ibdev", "@"),

	LINK(DEVICE "device", "../../../@"),
	LINK(DEVICE "subsystem", "../../../../../../class/infiniband"),
	FIXED(DEVICE "uevent", "NAME=@"),
	FIXED(DEVICE "node_type", "1: CA"),
	FIXED(DEVICE "node_desc", "anyverbs software device"),
	FIXED(DEVICE "hca_type", "anyverbs"),
	FIXED(DEVICE "board_id", "anyverbs"),
	LIVE(DEVICE "hw_rev", REVISION),
	LIVE(DEVICE "fw_ver", FW_VER),
	LIVE(DEVICE "node_guid", NODE_GUID),
	LIVE(DEVICE "sys_image_guid", SYS_IMAGE_GUID),

	LIVE(PORT "state", STATE),
	LIVE(PORT "phys_state", PHYS_STATE),
	LIVE(PORT "link_layer", LINK_LAYER),
	LIVE(PORT "rate", RATE),
	LIVE(PORT "cap_mask", CAP_MASK),
	LIVE(PORT "lid", LID),
	LIVE(PORT "lid_mask_count", LMC),
	LIVE(PORT "sm_lid", SM_LID),
	LIVE(PORT "sm_sl", SM_SL),
	LIVE(PORT "pkeys/$", PKEY),
	LIVE(PORT "gids/%", GID),
	LIVE(PORT "gid_attrs/ndevs/%", GID_NDEV),
	LIVE(PORT "gid_attrs/types/%", GID_TYPE),

	LIVE(COUNTER "port_xmit_data", XMIT_DATA),
	LIVE(COUNTER "port_xmit_packets", XMIT_PACKETS),
	LIVE(COUNTER "port_rcv_data", RCV_DATA),
	LIVE(COUNTER "port_rcv_packets", RCV_PACKETS),
	/* Multicast is not told apart. */
	LIVE(COUNTER "unicast_xmit_packets", XMIT_PACKETS),
	LIVE(COUNTER "unicast_rcv_packets", RCV_PACKETS),
	FIXED(COUNTER "multicast_xmit_packets", "0"),
	FIXED(COUNTER "multicast_rcv_packets", "0"),
	/* These count the troubles of an InfiniBand link, which the port does not have. */
	FIXED(COUNTER "symbol_error", "0"),
	FIXED(COUNTER "link_error_recovery", "0"),
	FIXED(COUNTER "link_downed", "0"),
	FIXED(COUNTER "port_rcv_errors", "0"),
	FIXED(COUNTER "port_rcv_remote_physical_errors", "0"),
	FIXED(COUNTER "port_rcv_switch_relay_errors", "0"),
	FIXED(COUNTER "port_rcv_constraint_errors", "0"),
	FIXED(COUNTER "port_xmit_constraint_errors", "0"),
	FIXED(COUNTER "port_xmit_discards", "0"),
	FIXED(COUNTER "port_xmit_wait", "0"),
	FIXED(COUNTER "local_link_integrity_errors", "0"),
	FIXED(COUNTER "excessive_buffer_overrun_errors", "0"),
	FIXED(COUNTER "VL15_dropped", "0"),
};

struct search {
	struct place place;
	int error; /* why a device could not be asked */
	char name[IBV_SYSFS_NAME_MAX];
};

static bool failed(struct search *search)
{
	search->error = errno;
	return false;
}

static bool nth_device(struct search *search, const struct device *within, int n)
{
	struct device *devices = devices_get();

	if (!devices)
		return failed(search);
	if (within ? n > 0 : !devices[n].ibv)
		return false;
	if (!within)
		search->place.device = &devices[n];
	memcpy(search->name, search->place.device->ibv->name, sizeof(search->name));
	return true;
}

/* Gives "" for a port that has none, or whose interface is an earlier port's. */
static bool name_interface(struct search *search, int number)
{
	char text[ATTRIBUTE_SIZE];

	for (int port = number; port; port--) {
		int length = device_show(&(struct place){ search->place.device, port, 0 },
					 ATTRIBUTE_GID_NDEV, text);

		if (length < 0)
			return failed(search);
		text[max(length - 1, 0)] = '\0';
		if (port == number)
			snprintf(search->name, sizeof(search->name), "%.32s", text);
		else if (!strcmp(search->name, text))
			search->name[0] = '\0';
	}
	return true;
}

/* Puts the @n-th name that @pattern stands for, if there is one, in the search and its place. */
static bool nth_name(struct search *search, const char *pattern, const struct device *within, int n)
{
	struct place *place = &search->place;

	if (*pattern == '@')
		return nth_device(search, within, n);
	if (!within || !strchr("#%$*", *pattern)) {
		snprintf(search->name, sizeof(search->name), "%.*s", (int)strcspn(pattern, "/"),
			 pattern);
		return !n;
	}
	if (!device_measure(place->device))
		return failed(search);
	if (*pattern == '*')
		return n < within->port_count && name_interface(search, n + 1);
	if (*pattern == '#') {
		place->port = n + 1;
		snprintf(search->name, sizeof(search->name), "%d", n + 1);
		return n < within->port_count;
	}
	place->index = n;
	snprintf(search->name, sizeof(search->name), "%d", n);
	return n < (*pattern == '%' ? within->ports[place->port].gids
				    : within->ports[place->port].pkeys);
}

/* Returns what remains of @pattern below @path, or NULL. */
static const char *match(struct search *search, const char *pattern, const char *path)
{
	search->place = (struct place){ 0 };
	while (*path++) {
		const struct device *within = search->place.device;
		int n = 0;

		if (!*pattern++ || (*pattern == '@' && !may_name_device(path)))
			return NULL;
		do
			if (!nth_name(search, pattern, within, n++))
				return NULL;
		while (!search->name[0] || !path_below(path, search->name));
		path += strlen(search->name);
		pattern += strcspn(pattern, "/");
	}
	return pattern;
}

static void list(struct search *search, const char *pattern, mode_t mode, struct request *request)
{
	const struct device *within = search->place.device;

	for (int n = 0; nth_name(search, pattern, within, n); n++)
		if (search->name[0])
			request->visit(request->argument, search->name,
				       strchr(pattern, '/') ? FOLDER_MODE : mode);
}

static mode_t show(const struct node *node, const struct place *place, struct request *request)
{
	const char *device = place->device ? place->device->ibv->name : "";
	char *end = request->text;

	if (end && node->attribute) {
		int length = device_show(place, node->attribute, end);

		request->size = length;
		return length < 0 ? 0 : node->mode;
	}
	for (const char *text = node->text; end && *text; text++)
		end = *text == '@' ? stpcpy(end, device) : mempcpy(end, text, 1);
	if (end) {
		*end = '\0';
		request->size = end - request->text;
	}
	return node->mode;
}

static bool is_shown(const char *path, const struct request *request)
{
	const char *setting = secure_getenv("ANYVERBS_SOFT");
	char word[4], more;

	/* rdma-core would take what it finds in this folder for the kernel's. */
	if (!request->passing && !strcmp(path, LEND_VERBS_FOLDER))
		return false;
	return setting && sscanf(setting, "%3s %c", word, &more) == 1 && !strcasecmp(word, "on");
}

mode_t soft_look(const char *path, struct request *request)
{
	struct search search = { 0 };
	const char *listed = "";
	mode_t mode = 0;

	errno = ENOENT;
	if (!is_shown(path, request))
		return 0;
	for (const struct node *node = nodes; node < nodes + ARRAY_SIZE(nodes); node++) {
		const char *rest = match(&search, node->path, path);

		if (search.error)
			break;
		if (!rest)
			continue;
		if (!*rest)
			return show(node, &search.place, request);
		if (!request->visit)
			return FOLDER_MODE;
		mode = FOLDER_MODE;
		if (strncmp(rest, listed, strcspn(rest + 1, "/") + 2) != 0)
			list(&search, rest + 1, node->mode, request);
		listed = rest;
	}
	errno = search.error ?: ENOENT;
	return search.error ? 0 : mode;
}
