#include "cli/doctor/doctor.h"
#include "os/clock.h"
#include "os/socket.h"
#include "upstream/credentials.h"

#include <string.h>
#include <time.h>

#define DAY ((int64_t)24 * 60 * 60)
#define EXPIRY_NOTICE (7 * DAY)

bool doctor_is_apilb(const struct doctor *doctor, const struct host *host)
{
    const struct config *config = doctor->context.config;
    for (size_t i = 0; i < config->pool_count; i++)
        for (size_t j = 0; j < config->pools[i].listen_count; j++)
            if (socket_host_reaches(host, &config->pools[i].listen[j]))
                return true;
    return false;
}

static struct address dialled_form(const struct address *listener)
{
    return address_is_wildcard(listener) ? address_loopback(listener->family, listener->port)
                                         : *listener;
}

struct host_text doctor_front_door(const struct doctor *doctor)
{
    return host_format(
        &(struct host){.address = dialled_form(doctor->context.config->pools[0].listen)});
}

const json_t *doctor_pool_status(const struct doctor *doctor, const struct pool_config *pool)
{
    size_t i;
    const json_t *each;
    json_array_foreach (json_object_get(doctor->status, "pools"), i, each)
        if (strcmp(json_text_of(each, "name"), pool->name) == 0)
            return each;
    return NULL;
}

static void examine_daemon(struct doctor *doctor)
{
    const struct address *admin = &doctor->context.config->admin;
    struct error error;
    if (admin->family == AF_UNSPEC)
        return;
    if (!(doctor->status = fetch_status(admin, &error))) {
        doctor_find(doctor, FINDING_WARNING, "the daemon is not running (%s)", error.text);
        doctor_advise(doctor, "systemctl enable --now apilb; if it fails, see journalctl -u apilb");
        return;
    }
    doctor_find(doctor, FINDING_GOOD, "apilb %s is running",
                json_text_of(doctor->status, "version"));
    const char *refused = json_text_of(json_object_get(doctor->status, "config"), "error");
    if (refused[0]) {
        doctor_find(doctor, FINDING_FAULT,
                    "the daemon runs on an older configuration, having refused: %s", refused);
        doctor_advise(doctor, "mend that if it still stands, then systemctl reload apilb");
    }
}

static bool accepts_connections(struct doctor *doctor, const struct address *listener)
{
    struct fetch fetch;
    fetch_start(&fetch, doctor->context.loop,
                &(struct http_request){.route.address = dialled_form(listener), .timeout = SECOND});
    fetch_await(&fetch, doctor->context.loop);
    http_reply_clear(&fetch.result.reply);
    return fetch.result.failure.kind == FAILURE_NONE;
}

static void examine_listener(struct doctor *doctor, const struct pool_config *pool,
                             const struct address *listener)
{
    const char *manifest = static_pods_find(&doctor->claims, listener);
    bool surely_down = !doctor->status && doctor->context.config->admin.family != AF_UNSPEC;
    const char *trouble = json_text_of(doctor_pool_status(doctor, pool), "listen_error");
    struct address_text text = address_format(listener);
    if (manifest)
        doctor_find(
            doctor, FINDING_FAULT,
            "%s clashes with the kube-apiserver of %s, which wants port %u: whichever starts "
            "second can't bind, so apilb gives way",
            text.text, manifest, listener->port);
    else if (surely_down ? accepts_connections(doctor, listener)
                         : strstr(trouble, text.text) != NULL)
        doctor_find(doctor, FINDING_FAULT, "another program holds %s (`ss -ltnp` shows which)",
                    text.text);
    else
        return;
    doctor_advise(doctor,
                  "%sgive apilb another port with `listen`, or give the local apiserver "
                  "--bind-address=NODE-IP",
                  manifest ? "" : "stop it if it is another balancer; else ");
}

/* Returns whether it has expired, or soon will. */
static bool examine_expiry(struct doctor *doctor, const char *what, int64_t expiry)
{
    int64_t left = expiry - clock_wall();
    time_t moment = (time_t)expiry;
    struct tm parts = {0};
    char date[32];
    if (!expiry)
        return false;
    gmtime_r(&moment, &parts);
    strftime(date, sizeof date, "%Y-%m-%d %H:%M UTC", &parts);
    if (left <= 0)
        doctor_find(doctor, FINDING_FAULT, "%s expired on %s", what, date);
    else
        doctor_find(doctor, left < EXPIRY_NOTICE ? FINDING_WARNING : FINDING_GOOD,
                    "%s is valid until %s", what, date);
    return left < EXPIRY_NOTICE;
}

static void examine_credentials(struct doctor *doctor)
{
    static const char *const remedies[] = {
        [CREDENTIALS_ABSENT] = "none is needed before the node has joined: the seeds serve, and "
                               "discovery starts by itself; else set `kubeconfig` to kubelet's",
        [CREDENTIALS_UNREADABLE] = "run the doctor as root",
        [CREDENTIALS_UNSUPPORTED] = "set `kubeconfig` to one with a client certificate or a token",
        [CREDENTIALS_MALFORMED] = "mend that file; apilb reads it again by itself",
    };
    const struct credentials *credentials = doctor->context.credentials;
    if (credentials->fault != CREDENTIALS_FINE) {
        doctor_find(doctor,
                    credentials->fault == CREDENTIALS_MALFORMED ? FINDING_FAULT : FINDING_WARNING,
                    "credentials: %s", credentials->last_error.text);
        doctor_advise(doctor, "%s", remedies[credentials->fault]);
    }
    if (examine_expiry(doctor, "the client certificate", tls_identity_expiry(credentials->tls)))
        doctor_advise(doctor, "check this node's clock; kubelet renews its certificate if "
                              "rotateCertificates is on, but once it has expired, make a new "
                              "kubelet.conf (kubeadm kubeconfig user) or join the node again");
    if (examine_expiry(doctor, "the CA", tls_authorities_expiry(credentials->tls)))
        doctor_advise(doctor, "check this node's clock; else rotate the cluster's CA");
}

static void examine_kubeconfig(struct doctor *doctor)
{
    const struct kubeconfig *kubeconfig = doctor->context.credentials->kubeconfig;
    const char *path = doctor->context.config->kubeconfig;
    if (!kubeconfig || !kubeconfig->has_server)
        return;
    struct host_text server = host_format(&kubeconfig->server);
    if (doctor_is_apilb(doctor, &kubeconfig->server)) {
        doctor_find(doctor, FINDING_GOOD, "%s points at apilb (%s)", path, server.text);
        return;
    }
    /* Both are as their installers mean them to be. */
    const struct address *address = &kubeconfig->server.address;
    struct address any = {.family = address->family, .port = address->port};
    if (doctor->claims.count && socket_reaches(address, &any)) {
        doctor_find(doctor, FINDING_GOOD,
                    "%s points at this control-plane node's own apiserver (%s)", path, server.text);
    } else if (address_is_loopback(address) && strstr(path, "/rancher/")) {
        doctor_find(doctor, FINDING_GOOD, "%s points at the k3s or RKE2 agent's own balancer (%s)",
                    path, server.text);
    } else {
        doctor_find(doctor, FINDING_FAULT, "%s bypasses apilb: its server is %s", path,
                    server.text);
        doctor_advise(doctor, "set `server: https://%s` there, and restart kubelet",
                      doctor_front_door(doctor).text);
    }
}

void doctor_examine_node(struct doctor *doctor)
{
    const struct config *config = doctor->context.config;
    static_pods_read(&doctor->claims, config->manifest_dir, NULL);
    examine_daemon(doctor);
    for (size_t i = 0; i < config->pool_count; i++)
        for (size_t j = 0; j < config->pools[i].listen_count; j++)
            examine_listener(doctor, &config->pools[i], &config->pools[i].listen[j]);
    examine_credentials(doctor);
    examine_kubeconfig(doctor);
}
