#include "base/text.h"
#include "cli/doctor/doctor.h"
#include "upstream/credentials.h"

#include <stdlib.h>
#include <string.h>

/* Returns false if there is nothing to ask of this one. */
typedef bool asker(struct doctor *doctor, const struct ward *ward, const struct patient *patient,
                   struct request *request);

/* Asks the servers side by side. The results are for free_all(). */
static struct fetch *ask_all(struct doctor *doctor, const struct ward *ward, asker *ask)
{
    struct fetch *fetches = calloc(ward->count + 1, sizeof *fetches);
    for (size_t i = 0; fetches && i < ward->count; i++) {
        struct request request;
        if (!ask(doctor, ward, &ward->patients[i], &request))
            continue;
        request.http.timeout = DOCTOR_TIMEOUT;
        fetch_start(&fetches[i], doctor->context.loop, &request.http);
    }
    for (size_t i = 0; fetches && i < ward->count; i++)
        fetch_await(&fetches[i], doctor->context.loop);
    return fetches;
}

static void free_all(struct fetch *fetches, size_t count)
{
    for (size_t i = 0; fetches && i < count; i++)
        http_reply_clear(&fetches[i].result.reply);
    free(fetches);
}

static bool ask_as_prober(struct doctor *doctor, const struct ward *ward,
                          const struct patient *patient, struct request *request)
{
    request_prepare_probe(request, &doctor->context, ward->pool, patient->host.name,
                          &patient->host.address, patient->examined);
    return !patient->examined || patient->verdict == VERDICT_INCONCLUSIVE;
}

static void probe_once(struct doctor *doctor, struct ward *ward)
{
    struct fetch *fetches = ask_all(doctor, ward, ask_as_prober);
    for (size_t i = 0; fetches && i < ward->count; i++) {
        struct patient *patient = &ward->patients[i];
        if (patient->examined && patient->verdict != VERDICT_INCONCLUSIVE)
            continue;
        patient->verdict =
            request_judge_probe(&ward->pool->probe, &fetches[i].result, &patient->reason).verdict;
        patient->examined = true;
    }
    free_all(fetches, ward->count);
}

void doctor_probe(struct doctor *doctor, struct ward *ward)
{
    probe_once(doctor, ward);
    /* Those that withheld their state are asked anonymously: our credentials may be the cause. */
    probe_once(doctor, ward);
}

bool doctor_is_usable(const struct patient *patient)
{
    return patient->examined &&
           (patient->verdict == VERDICT_READY || patient->verdict == VERDICT_INCONCLUSIVE);
}

static void report_distrust(struct doctor *doctor, const char *pool, const struct patient *patient)
{
    const struct config *config = doctor->context.config;
    const char *reason = patient->reason.text;
    bool wrong_name = strstr(reason, "not valid for"),
         wrong_time = strstr(reason, "expired") || strstr(reason, "not yet valid");
    doctor_find(doctor, FINDING_FAULT, "%s: %s is untrusted%s: %s", pool,
                doctor_label(patient).text,
                wrong_name || wrong_time ? "" : ", as its certificate is from another CA", reason);
    if (wrong_name)
        doctor_advise(doctor, "set `tls-server-name` to a name that its certificate holds");
    else if (wrong_time)
        doctor_advise(doctor,
                      "check this node's clock; else run `kubeadm certs renew apiserver` there");
    else
        doctor_advise(
            doctor,
            "if it belongs to another cluster, take it out of the seeds; else put this "
            "cluster's CA in %s; behind an ingress that routes by SNI, set `tls-server-name`",
            config->ca_file ? config->ca_file : config->kubeconfig);
}

static void report_server(struct doctor *doctor, const struct ward *ward,
                          const struct patient *patient)
{
    const char *pool = ward->pool->name, *reason = patient->reason.text;
    struct host_text label = doctor_label(patient);
    switch (patient->verdict) {
    case VERDICT_READY:
    case VERDICT_INCONCLUSIVE:
        doctor_find(doctor, FINDING_GOOD, "%s: %s is usable: %s", pool, label.text, reason);
        break;
    case VERDICT_UNREADY:
        doctor_find(doctor, FINDING_FAULT, "%s: %s is unready: %s", pool, label.text, reason);
        doctor_advise(doctor,
                      "see its log, and /readyz?verbose on an apiserver; behind an ingress that "
                      "routes by SNI, set `tls-server-name`");
        break;
    case VERDICT_UNTRUSTED:
        report_distrust(doctor, pool, patient);
        break;
    case VERDICT_REFUSED:
    case VERDICT_UNREACHABLE:
    case VERDICT_LOCAL_ERROR:
        doctor_find(doctor, FINDING_FAULT, "%s: %s is unreachable: %s", pool, label.text, reason);
        doctor_advise(
            doctor, "check that it runs, and that no firewall or missing route is in the way; %s",
            patient->advertised
                ? "if nodes can't reach what the cluster advertises, set `discovery-port`, "
                  "`discovery-cidr` or `discovery: off`"
                : "if it is gone for good, take it out of the seeds");
        break;
    }
}

static void report_daemon_view(struct doctor *doctor, const struct ward *ward)
{
    const json_t *status = doctor_pool_status(doctor, ward->pool);
    const char *errors[] = {
        ward->pool->service.name ? json_text_of(json_object_get(status, "discovery"), "error") : "",
        json_text_of(status, "expect_error")};
    for (size_t i = 0; i < COUNT(errors); i++) {
        if (!errors[i][0])
            continue;
        doctor_find(doctor, FINDING_WARNING, "%s: %s", ward->pool->name, errors[i]);
        doctor_advise(doctor, "%s",
                      strstr(errors[i], "403")
                          ? "kubectl apply -f rbac-pools.yaml, which comes with apilb"
                          : "mend that; apilb tries again by itself");
    }
    int64_t expected = json_number_of(status, "expected", 0, INT32_MAX, 0);
    int64_t usable = json_number_of(status, "usable", 0, INT32_MAX, 0);
    if (usable < expected) {
        doctor_find(doctor, FINDING_WARNING, "%s: %d servers are expected, but %d usable",
                    ward->pool->name, (int)expected, (int)usable);
        doctor_advise(doctor,
                      "start the missing ones, or make sure that the pool's source lists them");
    }
}

void doctor_report_servers(struct doctor *doctor, const struct ward *ward)
{
    size_t advertised = 0;
    for (size_t i = 0; i < ward->count; i++) {
        report_server(doctor, ward, &ward->patients[i]);
        advertised += ward->patients[i].advertised;
    }
    if (!ward->count && ward->pool->service.name && !doctor->status) {
        doctor_find(doctor, FINDING_WARNING, "%s: its Service's servers were not examined",
                    ward->pool->name);
        doctor_advise(doctor, "start the daemon, which finds them, and run the doctor again");
    } else if (!ward->count) {
        doctor_find(doctor, FINDING_FAULT, "%s: there is no server to forward to",
                    ward->pool->name);
        doctor_advise(doctor, "%s",
                      ward->pool->service.name ? "see that `service` names a Service that has "
                                                 "ready endpoints, and one of their ports"
                                               : "set `server` or `server-file`");
    } else if (ward->count == 1) {
        doctor_find(doctor, FINDING_WARNING,
                    "%s: there is a single server, so nothing to fail over to", ward->pool->name);
        doctor_advise(doctor, "%s; none is needed if that address is itself a balancer",
                      advertised ? "add control-plane nodes"
                                 : "add more seeds, or let discovery find them");
    }
    report_daemon_view(doctor, ward);
}

/* What kubelet dials, and the name that it sends and verifies: only a DNS name is sent. */
static struct host_text kubelet_name(const struct doctor *doctor)
{
    const struct kubeconfig *kubeconfig = doctor->context.credentials->kubeconfig;
    struct host host;
    struct host_text name;
    struct error ignored;
    if (kubeconfig && kubeconfig->has_server && doctor_is_apilb(doctor, &kubeconfig->server))
        host = kubeconfig->server;
    else
        host_parse(doctor_front_door(doctor).text, APISERVER_PORT, &host, &ignored);
    const char *given =
        kubeconfig && kubeconfig->tls_server_name ? kubeconfig->tls_server_name : host.name;
    text_copy(name.text, sizeof name.text,
              given[0] ? given : address_format_ip(&host.address).text);
    return name;
}

static struct tls *best_ca(const struct doctor *doctor)
{
    struct tls *own = doctor->context.credentials->tls;
    return tls_has_authorities(own) ? own : doctor->public_ca;
}

static bool ask_as_kubelet(struct doctor *doctor, const struct ward *ward,
                           const struct patient *patient, struct request *request)
{
    request_prepare(request, &doctor->context, ward->pool, patient->host.name,
                    &patient->host.address, SCHEME_ANONYMOUS);
    request->host = kubelet_name(doctor);
    request->http.tls = best_ca(doctor);
    request->http.peer =
        (struct tls_peer){.verify = true, .sni = request->host.text, .names = {request->host.text}};
    request->http.path = "/version";
    request->http.body_limit = JSON_MAX_BYTES;
    return doctor_is_usable(patient);
}

static void report_certificate(struct doctor *doctor, const struct patient *patient,
                               const struct failure *failure)
{
    const struct kubeconfig *kubeconfig = doctor->context.credentials->kubeconfig;
    const char *sni = doctor->apiservers.pool->tls_server_name;
    struct host_text label = doctor_label(patient), name = kubelet_name(doctor);
    if (!sni && patient->host.name[0])
        sni = patient->host.name;
    if (sni && !(kubeconfig && kubeconfig->tls_server_name)) {
        doctor_find(doctor, FINDING_FAULT,
                    "%s serves the name %s, but kubelet, which asks for %s, would fail: %s",
                    label.text, sni, name.text, failure->error.text);
        doctor_advise(
            doctor,
            "apilb passes TLS through, so kubelet itself must send that name (SNI): set "
            "`tls-server-name: %s` in its kubeconfig; kubeadm join drops that key, so for a "
            "join map the name to apilb's address in /etc/hosts, and seed by address",
            sni);
        return;
    }
    doctor_find(doctor, FINDING_FAULT, "kubelet would refuse %s through apilb: %s", label.text,
                failure->error.text);
    doctor_advise(
        doctor,
        "add %s to the apiserver's certificate (kubeadm: apiServer.certSANs, then remove "
        "apiserver.crt and .key and run `kubeadm init phase certs apiserver`; k3s: --tls-san), "
        "or set `tls-server-name: kubernetes` in kubelet's kubeconfig",
        name.text);
}

void doctor_examine_certificates(struct doctor *doctor)
{
    const struct ward *ward = &doctor->apiservers;
    struct fetch *fetches =
        tls_has_authorities(best_ca(doctor)) ? ask_all(doctor, ward, ask_as_kubelet) : NULL;
    unsigned good = 0, bad = 0;
    for (size_t i = 0; fetches && i < ward->count; i++) {
        const struct failure *failure = &fetches[i].result.failure;
        if (!doctor_is_usable(&ward->patients[i]))
            continue;
        good += failure->kind == FAILURE_NONE;
        if (failure->kind == FAILURE_UNTRUSTED || failure->kind == FAILURE_BROKEN) {
            report_certificate(doctor, &ward->patients[i], failure);
            bad++;
        }
    }
    if (good && !bad)
        doctor_find(doctor, FINDING_GOOD, "the serving certificates are valid for %s",
                    kubelet_name(doctor).text);
    free_all(fetches, ward->count);
}
