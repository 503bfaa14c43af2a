#include "base/text.h"
#include "cli/doctor/doctor.h"
#include "format/saved_list.h"
#include "sources/cluster.h"
#include "sources/seed_file.h"
#include "upstream/credentials.h"
#include "upstream/name.h"
#include "upstream/routes.h"

#include <stdio.h>
#include <string.h>

struct host_text doctor_label(const struct patient *patient)
{
    const struct host *host = &patient->host;
    struct host_text label = host_format(host);
    if (host->name[0] && host->address.family != AF_UNSPEC)
        snprintf(label.text, sizeof label.text, "%s (%.200s)", address_format(&host->address).text,
                 host->name);
    return label;
}

void doctor_admit(struct doctor *doctor, struct ward *ward, const char *name,
                  const struct address *address, bool advertised)
{
    struct patient *patient = ward->patients;
    while (patient < ward->patients + ward->count &&
           !(address_equal(&patient->host.address, address) &&
             (address->family != AF_UNSPEC || strcmp(patient->host.name, name) == 0)))
        patient++;
    if (patient == ward->patients + POOL_MAX_SERVERS ||
        doctor_is_apilb(doctor, &(struct host){.address = *address}))
        return;
    if (patient == ward->patients + ward->count) {
        ward->count++;
        *patient = (struct patient){.host.address = *address};
        text_copy(patient->host.name, sizeof patient->host.name, name);
    }
    patient->advertised |= advertised;
}

void doctor_admit_advertised(struct doctor *doctor, const struct address_set *set)
{
    for (size_t i = 0; i < set->count; i++) {
        struct member member = {.address = set->items[i]};
        if (discovery_admit(&doctor->context, &member))
            doctor_admit(doctor, &doctor->apiservers, "", &member.address, true);
    }
}

static void ignore(void *owner)
{
    (void)owner;
}

/* The caller frees it. */
static struct name *resolve(struct doctor *doctor, const char *text)
{
    struct name *name = name_new(doctor->context.loop, text, ignore, NULL);
    while (name && !name->resolved_at &&
           event_base_loop(loop_events(doctor->context.loop), EVLOOP_ONCE) == 0)
        continue;
    return name;
}

static void admit_seed(struct doctor *doctor, struct ward *ward, const struct host *seed)
{
    struct name *name = seed->name[0] ? resolve(doctor, seed->name) : NULL;
    for (size_t i = 0; name && i < name->count; i++) {
        struct address address = name->addresses[i];
        address.port = seed->address.port;
        doctor_admit(doctor, ward, seed->name, &address, false);
    }
    bool unresolved = name && !name->count;
    if (!name ||
        (unresolved && routes_find(doctor->context.routes, seed->name, &seed->address).proxied)) {
        doctor_admit(doctor, ward, seed->name, &seed->address, false);
    } else if (unresolved) {
        doctor_find(doctor, FINDING_FAULT, "%s: %s", ward->pool->name, name->last_error.text);
        doctor_advise(doctor, "mend the name, /etc/resolv.conf or /etc/hosts, or give an address; "
                              "apilb uses no NSS module");
    }
    name_free(name);
}

static void admit_seeds(struct doctor *doctor, struct ward *ward)
{
    const struct pool_config *pool = ward->pool;
    const struct kubeconfig *kubeconfig = doctor->context.credentials->kubeconfig;
    struct seed_file file = {0};
    seed_file_refresh(&file, pool->name, pool->server_file, NULL);
    if (file.last_error.text[0]) {
        doctor_find(doctor, FINDING_FAULT, "%s: %s", pool->name, file.last_error.text);
        doctor_advise(doctor,
                      "list one server on each line of that file; apilb reads it again by itself");
    }
    for (size_t i = 0; i < pool->seed_count; i++)
        admit_seed(doctor, ward, &pool->seeds[i]);
    for (size_t i = 0; i < file.count; i++)
        admit_seed(doctor, ward, &file.hosts[i]);
    if (ward == &doctor->apiservers && !pool->seed_count && !pool->server_file && kubeconfig &&
        kubeconfig->has_server && !doctor_is_apilb(doctor, &kubeconfig->server))
        admit_seed(doctor, ward, &kubeconfig->server);
    seed_file_clear(&file);
}

static void admit_saved(struct doctor *doctor)
{
    const struct context *context = &doctor->context;
    struct saved_list state = {0};
    struct buffer text = {0};
    struct error error;
    if (context->config->discovery &&
        file_read(path_join(context->config->state_dir, SAVED_LIST_NAME).text, JSON_MAX_BYTES,
                  &text, &error) == FILE_READ &&
        saved_list_parse(text.data, text.length, &state, &error) &&
        authorities_overlap(&state.authorities, tls_fingerprints(context->credentials->tls)))
        doctor_admit_advertised(doctor, &state.servers);
    saved_list_clear(&state);
    buffer_clear(&text);
}

static void admit_discovered(struct doctor *doctor, struct ward *ward)
{
    size_t i, j;
    const json_t *server, *source;
    struct address address;
    struct error ignored;
    json_array_foreach (json_object_get(doctor_pool_status(doctor, ward->pool), "servers"), i,
                        server)
        json_array_foreach (json_object_get(server, "sources"), j, source)
            if (json_is_string(source) &&
                (strcmp(json_string_value(source), source_name(SOURCE_CLUSTER)) == 0 ||
                 strcmp(json_string_value(source), source_name(SOURCE_SAVED)) == 0) &&
                address_parse(json_text_of(server, "address"), &address, &ignored))
                doctor_admit(doctor, ward, "", &address, true);
}

void doctor_gather(struct doctor *doctor, struct ward *ward)
{
    const struct proxy_config *proxy = &doctor->context.config->proxy;
    /* The routes resolve the proxy's name meanwhile, having started first. */
    if (ward == &doctor->apiservers && proxy->enabled && proxy->host.name[0])
        name_free(resolve(doctor, proxy->host.name));

    for (size_t i = 0; ward->pool->port && i < doctor->apiservers.count; i++) {
        const struct patient *apiserver = &doctor->apiservers.patients[i];
        struct address address = apiserver->host.address;
        address.port = ward->pool->port;
        doctor_admit(doctor, ward, apiserver->host.name, &address, apiserver->advertised);
    }
    admit_seeds(doctor, ward);
    if (ward == &doctor->apiservers)
        admit_saved(doctor);
    admit_discovered(doctor, ward);
}
