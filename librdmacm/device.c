/* SPDX-License-Identifier: BSD-2-Clause */
/* The devices that ids are bound to. Each is opened by itself, so a bad one hides no other. */
#include <fcntl.h>

#include "librdmacm/cm.h"

/* Apart from the main lock, because verbs are called under this one. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct list devices = LIST_INIT(devices);
static bool software_present, kernel_present;

/* A child opens devices for itself. Its inherited ids still point to the parent's. */
static void forget_devices(void)
{
	pthread_mutex_init(&lock, NULL);
	list_remove(&devices);
	software_present = kernel_present = false;
}

static __attribute__((constructor)) void forget_devices_at_fork(void)
{
	pthread_atfork(NULL, NULL, forget_devices);
}

/* Verbs have cancellation points. */
static int lock_devices(void)
{
	int cancel_state;

	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
	pthread_mutex_lock(&lock);
	return cancel_state;
}

static void unlock_devices(int cancel_state)
{
	pthread_mutex_unlock(&lock);
	pthread_setcancelstate(cancel_state, NULL);
}

static struct cm_device identify(struct ibv_device *device)
{
	bool software = anyverbs_device_is_software(device);

	return (struct cm_device){
		.software = software,
		.index = software ? -1 : ibv_get_device_index(device),
		.guid = ibv_get_device_guid(device),
	};
}

static bool matches(const struct cm_device *device, const struct cm_device *wanted)
{
	if (device->software || wanted->software)
		return device->software == wanted->software;
	/* Devices can share a GUID, and one that comes back keeps its GUID but not its index. */
	if (device->index >= 0 && wanted->index >= 0)
		return device->index == wanted->index;
	return device->guid == wanted->guid;
}

static struct cm_device *find_open(const struct cm_device *wanted)
{
	struct cm_device *device;

	list_for_each(device, &devices, node)
		if (!device->removed && matches(device, wanted))
			break;
	return device;
}

static struct cm_device *open_device(struct ibv_device *listed)
{
	struct cm_device identity = identify(listed), *device = find_open(&identity);
	struct ibv_port_attr port = { 0 };
	struct ibv_device_attr limits;
	int error;

	if (device)
		return device;
	device = malloc(sizeof(*device));
	if (!device)
		return NULL;
	*device = identity;
	device->context = ibv_open_device(listed);
	if (device->context && !ibv_query_device(device->context, &limits) &&
	    (!device->software || !ibv_query_port(device->context, 1, &port))) {
		device->gid_count = min(port.gid_tbl_len, UINT8_MAX + 1);
		device->max_responder_resources = min(limits.max_qp_rd_atom, UINT8_MAX);
		device->max_initiator_depth = min(limits.max_qp_init_rd_atom, UINT8_MAX);
		list_append(&devices, &device->node);
		return device;
	}
	error = errno;
	if (device->context)
		ibv_close_device(device->context);
	free(device);
	errno = error;
	return NULL;
}

static struct cm_device *open_matching(const struct cm_device *wanted)
{
	struct ibv_device **list = ibv_get_device_list(NULL);
	struct cm_device *device = NULL;
	int error = ENODEV;

	if (!list)
		return NULL;
	for (size_t i = 0; list[i] && !device; i++) {
		struct cm_device identity = identify(list[i]);

		if (matches(&identity, wanted)) {
			device = open_device(list[i]);
			error = errno;
		}
	}
	ibv_free_device_list(list);
	errno = error;
	return device;
}

static struct cm_device *get_device(const struct cm_device *wanted)
{
	int cancel_state = lock_devices();
	struct cm_device *device = find_open(wanted);

	if (!device)
		device = open_matching(wanted);
	unlock_devices(cancel_state);
	return device;
}

struct cm_device *cm_kernel_device(int index, __be64 guid)
{
	return get_device(&(struct cm_device){ .index = index, .guid = guid });
}

struct cm_device *cm_software_device(void)
{
	return get_device(&(struct cm_device){ .software = true });
}

int cm_device_attach(struct cm_id *id, struct cm_device *device, uint8_t port)
{
	int cancel_state, error = 0;

	id->public.port_num = port;
	if (id->device == device)
		return 0;
	cancel_state = lock_devices();
	if (!device->pd)
		device->pd = ibv_alloc_pd(device->context);
	if (device->pd) {
		id->device = device;
		id->public.verbs = device->context;
		id->public.pd = device->pd;
	} else {
		error = -errno;
	}
	unlock_devices(cancel_state);
	return error;
}

struct ibv_xrcd *cm_device_xrcd(struct cm_device *device)
{
	struct ibv_xrcd_init_attr attributes = {
		.comp_mask = IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS,
		.fd = -1,
		.oflags = O_CREAT,
	};
	int cancel_state = lock_devices();
	struct ibv_xrcd *xrcd;

	if (!device->xrcd)
		device->xrcd = ibv_open_xrcd(device->context, &attributes);
	xrcd = device->xrcd;
	unlock_devices(cancel_state);
	return xrcd;
}

static void blame_problem(const struct anyverbs_problem *problem, void *unused)
{
	cm_fail(ENODEV, "there is no usable RDMA device: %s", problem->reason);
}

static int fail_no_device(void)
{
	if (anyverbs_list_problems(blame_problem, NULL) <= 0)
		cm_fail(ENODEV, "there is no RDMA device; ANYVERBS_SOFT=on provides soft0");
	errno = ENODEV;
	return -1;
}

int cm_devices_present(bool *software, bool *kernel)
{
	int cancel_state = lock_devices();

	if (!software_present && !kernel_present) {
		struct ibv_device **list = ibv_get_device_list(NULL);

		for (size_t i = 0; list && list[i]; i++) {
			if (anyverbs_device_is_software(list[i]))
				software_present = true;
			else
				kernel_present = true;
		}
		if (list)
			ibv_free_device_list(list);
	}
	*software = software_present;
	*kernel = kernel_present;
	unlock_devices(cancel_state);
	if (!*software && !*kernel)
		return fail_no_device();
	cm_watch_forks();
	return 0;
}

/* Returns how many of @list could be opened. */
static int open_all(struct ibv_device **list, struct ibv_context **contexts)
{
	int cancel_state = lock_devices(), count = 0;

	for (; *list; list++) {
		struct cm_device *device = open_device(*list);

		if (device)
			contexts[count++] = device->context;
	}
	unlock_devices(cancel_state);
	return count;
}

struct ibv_context **rdma_get_devices(int *num_devices)
{
	struct ibv_context **contexts;
	struct ibv_device **list;
	int listed, count = 0;

	cm_enter(__func__);
	if (num_devices)
		*num_devices = 0;
	list = ibv_get_device_list(&listed);
	if (!list) {
		cm_verb_failed(errno);
		return NULL;
	}
	contexts = calloc(listed + 1, sizeof(*contexts));
	if (contexts)
		count = open_all(list, contexts);
	ibv_free_device_list(list);
	if (count) {
		if (num_devices)
			*num_devices = count;
		return contexts;
	}
	if (!contexts)
		cm_refused(-ENOMEM, "allocate the list");
	else if (listed)
		cm_verb_failed(ENODEV);
	else
		fail_no_device();
	free(contexts);
	return NULL;
}

void rdma_free_devices(struct ibv_context **list)
{
	free(list);
}
