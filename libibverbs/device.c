/* SPDX-License-Identifier: BSD-2-Clause */
/* The device list: which kernel and software devices can be used, and why the others cannot. */
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "libibverbs/core.h"
#include "util/like_setting.h"
#include "util/software_list.h"

struct problem {
	struct problem *next;
	struct anyverbs_problem public;
	char device[IBV_SYSFS_NAME_MAX];
	char driver[IBV_SYSFS_NAME_MAX];
	char reason[];
};

/* One look at the machine. */
struct anyverbs_device_list {
	struct ibv_device **devices; /* ends with NULL */
	size_t count;
	size_t kernel_count; /* these come first */
	struct problem *problems;
	const struct provider *listing; /* the one that anyverbs_add_device() is being called by */
	bool soft_refused;
	struct driver_choice choice;
};

enum soft_setting {
	SOFT_OFF,
	SOFT_ON,
	SOFT_AUTO,
};

/* Guards what follows, and the loader. */
static pthread_mutex_t devices_lock = PTHREAD_MUTEX_INITIALIZER;
static struct device *devices;
static struct problem *problems_printed;

/* fork() cannot take this lock, under which providers run; both lists are whole at any moment. */
void devices_after_fork(void)
{
	pthread_mutex_init(&devices_lock, NULL);
}

static int read_soft_setting(void)
{
	static const char *const words[] = {
		[SOFT_OFF] = "off", [SOFT_ON] = "on", [SOFT_AUTO] = "auto"
	};
	const char *value = secure_getenv("ANYVERBS_SOFT");
	int setting;

	if (!value || !value[0])
		return like_setting(LIKE_VARIABLE) ? SOFT_ON : ANYVERBS_SOFT_DEFAULT;
	setting = find_word(value, words, ARRAY_SIZE(words));
	if (setting < 0)
		return fail(EINVAL, "ANYVERBS_SOFT is \"%.64s\", but must be on, off or auto",
			    value);
	return setting;
}

/* Takes over the pending reason. */
static int add_problem(struct anyverbs_device_list *list, enum anyverbs_problem_kind kind,
		       const struct kernel_device *device)
{
	size_t size = strlen(reason_pending()) + 1;
	struct problem *problem = calloc(1, sizeof(*problem) + size);
	struct problem **end = &list->problems;

	if (!problem)
		return fail(ENOMEM, "out of memory");
	if (device) {
		memcpy(problem->device, device->name, sizeof(problem->device));
		snprintf(problem->driver, sizeof(problem->driver), "%s",
			 kernel_driver_name(device));
	}
	memcpy(problem->reason, reason_pending(), size);
	problem->public = (struct anyverbs_problem){ kind, problem->device, problem->driver,
						     problem->reason };
	while (*end)
		end = &(*end)->next;
	*end = problem;
	reason_clear();
	return 0;
}

static void free_list(struct anyverbs_device_list *list)
{
	while (list->problems) {
		struct problem *problem = list->problems;

		list->problems = problem->next;
		free(problem);
	}
	free(list->devices);
	driver_choice_end(&list->choice);
}

static bool is_listed(const struct anyverbs_device_list *list, const char *name)
{
	for (size_t i = 0; i < list->count; i++)
		if (!strcmp(list->devices[i]->name, name))
			return true;
	return false;
}

static bool same_device(const struct device *a, const struct device *b)
{
	return a->provider == b->provider && a->system == b->system && a->software == b->software &&
	       a->data == b->data && !memcmp(&a->ibv, &b->ibv, sizeof(a->ibv)) &&
	       a->kernel.index == b->kernel.index && a->kernel.number == b->kernel.number &&
	       a->kernel.guid == b->kernel.guid && a->kernel.abi == b->kernel.abi &&
	       a->kernel.borrowed == b->kernel.borrowed;
}

static const char *provider_name(const struct device *device)
{
	return device->provider ? device->provider->descriptor.name
				: kernel_driver_name(&device->kernel);
}

/* For any device that a program holds. */
static struct device *lasting_device(struct ibv_device *public)
{
	static struct device unlisted = { .why = { "a vendor's library made it" } };
	struct device *device;

	if (!device_is_system(public))
		return to_device(public);
	pthread_mutex_lock(&devices_lock);
	for (device = devices; device && device->system != public; device = device->next)
		;
	pthread_mutex_unlock(&devices_lock);
	return device ?: &unlisted;
}

/* Lists the lasting twin of @wanted. */
static int add_device(struct anyverbs_device_list *list, const struct device *wanted)
{
	struct ibv_device **grown = reallocarray(list->devices, list->count + 2, sizeof(*grown));
	size_t place = wanted->software ? list->count : list->kernel_count;
	struct device *device = devices;

	if (!grown)
		return fail(ENOMEM, "out of memory");
	list->devices = grown;
	while (device && !same_device(device, wanted))
		device = device->next;
	if (!device) {
		device = malloc(sizeof(*device));
		if (!device)
			return fail(ENOMEM, "out of memory");
		*device = *wanted;
		device->next = devices;
		devices = device;
		list->choice.keep_list |= !!device->system;
		anyverbs_log(ANYVERBS_LOG_DEBUG, "found %s, with the provider %s: %s",
			     device->ibv.name, provider_name(device), device->why.text);
	}
	memmove(grown + place + 1, grown + place, (++list->count - place) * sizeof(*grown));
	grown[place] = device->system ?: &device->ibv;
	list->kernel_count += !wanted->software;
	return 0;
}

static void name_device(struct ibv_device *device, const char *name, const char *dev_name)
{
	snprintf(device->name, sizeof(device->name), "%s", name);
	snprintf(device->dev_name, sizeof(device->dev_name), "%s", dev_name);
	snprintf(device->dev_path, sizeof(device->dev_path), "%.160s/class/infiniband_verbs/%.63s",
		 sysfs_root(), dev_name);
	snprintf(device->ibdev_path, sizeof(device->ibdev_path), "%.160s/class/infiniband/%.63s",
		 sysfs_root(), name);
}

int anyverbs_add_device(struct anyverbs_device_list *list,
			const struct anyverbs_software_device *theirs)
{
	struct anyverbs_software_device given = { 0 };
	struct device device = {
		.ibv = { .node_type = IBV_NODE_CA, .transport_type = IBV_TRANSPORT_IB },
		.provider = list->listing,
		.why = { "it is a software device" },
		.software = true,
		.kernel.index = -1,
	};

	memcpy(&given, theirs, min(theirs->size, sizeof(given)));
	if (!given.name || !given.name[0] || strlen(given.name) >= IBV_SYSFS_NAME_MAX)
		return fail(EINVAL, "a software device needs its size, and a name of 1 to %d bytes",
			    IBV_SYSFS_NAME_MAX - 1);
	/* A provider earlier in the search path has brought it already. */
	if (is_listed(list, given.name))
		return 0;
	name_device(&device.ibv, given.name, given.dev_name ?: given.name);
	device.kernel.guid = given.node_guid;
	device.data = given.data;
	return add_device(list, &device);
}

static int add_software_devices(const struct provider *provider, void *argument)
{
	struct anyverbs_device_list *list = argument;
	int error;

	if (provider) {
		list->listing = provider;
		reason_clear();
		error = provider->descriptor.list_devices ? provider->descriptor.list_devices(list)
							  : fail(ENOEXEC, "it has no list_devices");
		if (!error || error == -ENOMEM)
			return error;
		/* A program must not go on with other devices than those that were asked for. */
		if (!strcmp(provider->descriptor.name, "soft"))
			return error;
		anyverbs_fail(-error, "the provider %s lists no devices: %s", provider->path,
			      reason_pending()[0] ? reason_pending() : strerror(-error));
	}
	return add_problem(list, ANYVERBS_PROBLEM_BAD_PROVIDER, NULL);
}

static enum ibv_transport_type transport_of(enum ibv_node_type node_type)
{
	switch (node_type) {
	case IBV_NODE_CA:
	case IBV_NODE_SWITCH:
	case IBV_NODE_ROUTER:
		return IBV_TRANSPORT_IB;
	case IBV_NODE_RNIC:
		return IBV_TRANSPORT_IWARP;
	case IBV_NODE_USNIC:
		return IBV_TRANSPORT_USNIC;
	case IBV_NODE_USNIC_UDP:
		return IBV_TRANSPORT_USNIC_UDP;
	case IBV_NODE_UNSPECIFIED:
		return IBV_TRANSPORT_UNSPECIFIED;
	default:
		return IBV_TRANSPORT_UNKNOWN;
	}
}

static int add_kernel_device(struct anyverbs_device_list *list, const struct kernel_device *found,
			     bool probe)
{
	struct device device = { .kernel = *found };
	int error, fd;

	if (!found->dev_name[0]) {
		anyverbs_fail(ENODEV, "the kernel offers no user-space interface to it; load that "
				      "with \"modprobe ib_uverbs\"");
		return add_problem(list, ANYVERBS_PROBLEM_NO_MODULE, found);
	}
	/* Only an open() tells: a control group or a namespace may refuse what the mode allows. */
	if (probe) {
		fd = kernel_device_open(found);
		if (fd == -ENOMEM || fd == -EMFILE || fd == -ENFILE)
			return fd;
		if (fd < 0)
			return add_problem(list,
					   fd == -EACCES || fd == -EPERM
						   ? ANYVERBS_PROBLEM_NO_PERMISSION
						   : ANYVERBS_PROBLEM_NO_NODE,
					   found);
		close(fd);
	}
	error = driver_choose(&list->choice, &device);
	if (error == -ENOMEM)
		return error;
	if (error)
		return add_problem(list,
				   error == -ENOENT ? ANYVERBS_PROBLEM_NO_PROVIDER
						    : ANYVERBS_PROBLEM_BAD_PROVIDER,
				   found);

	name_device(&device.ibv, found->name, found->dev_name);
	device.ibv.node_type = found->node_type;
	device.ibv.transport_type = transport_of(found->node_type);
	return add_device(list, &device);
}

static int fill_list(struct anyverbs_device_list *list)
{
	struct kernel_devices found = { 0 };
	int setting = read_soft_setting();
	int error;

	if (setting < 0)
		return setting;
	list->soft_refused = setting == SOFT_OFF;
	if (like_setting(LIKE_VARIABLE) && setting != SOFT_OFF)
		return providers_of_software(add_software_devices, list);
	error = kernel_devices_find(&found);
	if (!error && (setting == SOFT_ON || (setting == SOFT_AUTO && !found.count)))
		error = providers_of_software(add_software_devices, list);
	/* A launcher may show a software device in sysfs; that is no second device. */
	for (size_t i = 0; !error && i < found.count; i++)
		if (!is_listed(list, found.devices[i].name))
			error = add_kernel_device(list, &found.devices[i], true);
	free(found.devices);
	return error;
}

static int list_init_empty(struct anyverbs_device_list *list)
{
	*list = (struct anyverbs_device_list){ .devices = calloc(1, sizeof(*list->devices)) };
	return list->devices ? driver_choice_begin(&list->choice) : -ENOMEM;
}

/* The caller frees @list whatever the result. */
static int look(struct anyverbs_device_list *list)
{
	int error = list_init_empty(list);

	if (error)
		return error;
	pthread_mutex_lock(&devices_lock);
	error = fill_list(list);
	pthread_mutex_unlock(&devices_lock);
	return error;
}

static bool was_printed(const struct problem *problem)
{
	for (const struct problem *old = problems_printed; old; old = old->next)
		if (!strcmp(old->device, problem->device) && !strcmp(old->reason, problem->reason))
			return true;
	return false;
}

static struct anyverbs_text describe(const struct problem *problem)
{
	struct anyverbs_text text = { "" };

	if (problem->device[0])
		text_append(&text, "%s cannot be used: ", problem->device);
	text_append(&text, "%s", problem->reason);
	return text;
}

/* Each is said once in a process, however often it lists the devices. */
static void print_problems(struct anyverbs_device_list *list)
{
	struct problem **link = &list->problems;

	pthread_mutex_lock(&devices_lock);
	while (*link) {
		struct problem *problem = *link;

		if (was_printed(problem)) {
			link = &problem->next;
			continue;
		}
		if (problem->device[0])
			anyverbs_log_unasked("%s", describe(problem).text);
		else
			anyverbs_log(ANYVERBS_LOG_WARN, "%s", problem->reason);
		*link = problem->next;
		problem->next = problems_printed;
		problems_printed = problem;
	}
	pthread_mutex_unlock(&devices_lock);
}

static void explain_empty(const struct anyverbs_device_list *list)
{
	const char *verb = "ibv_get_device_list";

	if (list->problems) {
		reason_publish(verb, describe(list->problems).text);
		return;
	}
	reason_publish(verb, list->soft_refused ? "the kernel has no RDMA device, and software "
						  "devices are off; ANYVERBS_SOFT=on lists them"
						: "the kernel has no RDMA device, and no installed "
						  "provider brings one of its own");
	anyverbs_log(ANYVERBS_LOG_WARN, "%s", anyverbs_last_error());
}

static struct ibv_device **get_device_list(int *num_devices)
{
	struct anyverbs_device_list list;
	struct ibv_device **result = NULL;
	int error = look(&list);

	if (num_devices)
		*num_devices = error ? 0 : (int)list.count;
	if (!error) {
		TRACE("num_devices=%zu", list.count);
		if (!list.count)
			explain_empty(&list);
		print_problems(&list);
		result = list.devices;
		list.devices = NULL;
	}
	free_list(&list);
	return error ? error_pointer(error) : result;
}

struct ibv_device **ibv_get_device_list(int *num_devices)
{
	/* It takes the answer for its own kind of device. */
	if (system_is_calling)
		return system_verbs.ibv_get_device_list(num_devices);
	return VERB_POINTER(__func__, get_device_list(num_devices));
}

void ibv_free_device_list(struct ibv_device **list)
{
	if (system_is_calling)
		system_verbs.ibv_free_device_list(list);
	else
		free(list);
}

static struct ibv_device **list_software(int *count)
{
	struct anyverbs_device_list list;
	struct ibv_device **result = NULL;
	int error = list_init_empty(&list);

	pthread_mutex_lock(&devices_lock);
	error = error ?: providers_of_software(add_software_devices, &list);
	pthread_mutex_unlock(&devices_lock);
	if (!error) {
		*count = (int)list.count;
		result = list.devices;
		list.devices = NULL;
	}
	free_list(&list);
	return error ? error_pointer(error) : result;
}

struct ibv_device **anyverbs_software_list(int *count)
{
	return VERB_POINTER("listing the devices", list_software(count));
}

static int list_problems(void (*visit)(const struct anyverbs_problem *problem, void *argument),
			 void *argument)
{
	struct anyverbs_device_list list;
	int result = look(&list);

	for (struct problem *problem = list.problems; result >= 0 && problem;
	     problem = problem->next) {
		if (visit)
			visit(&problem->public, argument);
		result++;
	}
	free_list(&list);
	return result;
}

int anyverbs_list_problems(void (*visit)(const struct anyverbs_problem *problem, void *argument),
			   void *argument)
{
	return VERB_MINUS_ONE(__func__, list_problems(visit, argument));
}

struct device *device_by_number(dev_t number)
{
	struct kernel_devices found = { 0 };
	struct anyverbs_device_list list;
	int error = list_init_empty(&list) ?: kernel_devices_find(&found);
	struct device *device;

	/* No probe: whoever is handed a descriptor need not be able to open the device. */
	pthread_mutex_lock(&devices_lock);
	for (size_t i = 0; !error && i < found.count; i++)
		if (found.devices[i].dev_name[0] && found.devices[i].number == number)
			error = add_kernel_device(&list, &found.devices[i], false);
	pthread_mutex_unlock(&devices_lock);

	if (error)
		device = error_pointer(error);
	else if (list.count)
		device = lasting_device(list.devices[0]);
	else if (list.problems)
		device = fail_pointer(ENODEV, "%s", describe(list.problems).text);
	else
		device = fail_pointer(ENODEV, "cmd_fd is not a descriptor of any RDMA device");
	free(found.devices);
	free_list(&list);
	return device;
}

const char *ibv_get_device_name(struct ibv_device *device)
{
	if (device)
		return device->name;
	anyverbs_set_error(__func__, EINVAL, "device is NULL");
	return NULL;
}

__be64 own_ibv_get_device_guid(struct ibv_device *device)
{
	return to_device(device)->kernel.guid;
}

int own_ibv_get_device_index(struct ibv_device *device)
{
	return to_device(device)->kernel.index;
}

const char *anyverbs_device_provider(struct ibv_device *device)
{
	return provider_name(lasting_device(device));
}

const char *anyverbs_device_driver(struct ibv_device *device)
{
	return device_is_system(device) ? "system" : "own";
}

const char *anyverbs_device_driver_reason(struct ibv_device *device)
{
	return lasting_device(device)->why.text;
}

const char *anyverbs_device_note(struct ibv_device *device)
{
	const struct provider *provider = lasting_device(device)->provider;

	return provider && provider->descriptor.note ? provider->descriptor.note : "";
}

bool anyverbs_device_is_software(struct ibv_device *device)
{
	return !device_is_system(device) && to_device(device)->software;
}

void *anyverbs_device_data(struct ibv_device *device)
{
	return lasting_device(device)->data;
}
