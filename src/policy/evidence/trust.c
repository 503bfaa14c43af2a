#include "policy/evidence/trust.h"
#include "base/text.h"
#include "policy/evidence/facts.h"

#define RENEWAL_WINDOW (HOUR * 24 * 30)
#define RENEWAL_CHECK_INTERVAL HOUR

static void look_again(struct server *server, usec at)
{
    server->trust.look_at = MIN(server->trust.look_at, at);
    pool_wake(server->pool, at);
}

void trust_reset(struct server *server, usec now)
{
    struct server_trust *trust = &server->trust;
    trust->bad_looks = 0;
    trust->anonymous = trust->omit_sni = false;
    look_again(server, MAX(now, trust->looked_at + GRACE));
}

void trust_asked(struct server *server, const struct question *question)
{
    if (question->check != CHECK_READY || !question->fresh || question->recheck)
        return;
    server->trust.look_at = NEVER;
    server->trust.looked_at = question->sent_at;
}

/* A kept connection has the old credentials, and would keep them until they expire. */
void trust_unanswered(struct server *server, usec now)
{
    usec seen_anew_at = server->trust.seen_anew_at;
    if (seen_anew_at && seen_anew_at < server->pool->checks_set_at)
        look_again(server, now + server->pool->rules->standby_interval);
}

/* Each look costs a handshake, and a client that lacks the CA may try without end. */
bool trust_doubted(struct server *server, usec now)
{
    struct server_trust *trust = &server->trust;
    if (trust->fault)
        return false;
    usec allowed_at = trust->aborted_at + server->pool->rules->standby_interval;
    bool at_once = !trust->aborted_at || now >= allowed_at;
    if (trust->aborted_at <= now)
        trust->aborted_at = at_once ? now : allowed_at;
    look_again(server, trust->aborted_at);
    return at_once;
}

bool trust_ask_differently(struct server *server, enum check check, const struct answer *answer,
                           usec now)
{
    struct server_trust *trust = &server->trust;
    if (answer->outcome == OUTCOME_UNTRUSTED) {
        /* A server may hold a public certificate for the seed's name, which kubelet never sees. */
        trust->omit_sni = answer->sent_seed_name;
        if (!trust->omit_sni)
            return false;
    } else if (check == CHECK_READY && answer->status == 401 && answer->identified) {
        /* Bad credentials draw 401 on every path, which would hide the server's readiness. */
        trust->anonymous = true;
    } else {
        trust->anonymous &= check != CHECK_READ || answer->outcome != OUTCOME_PASSED;
        return false;
    }
    look_again(server, now);
    return true;
}

bool trust_take(struct server *server, const struct question *question, const struct answer *answer,
                usec now)
{
    struct server_trust *trust = &server->trust;
    enum certificate_fault before = trust->fault;
    bool was_unverified = server_is_unverified(server);
    bool shown = answer->status || answer->certificate || answer->outcome == OUTCOME_PASSED;
    if (!shown || question->sent_at < trust->seen_at)
        return false;
    trust->seen_at = question->sent_at;
    if (question->fresh)
        trust->seen_anew_at = question->sent_at;
    trust->fault = answer->certificate;
    trust->lacks_address = answer->lacks_address;
    trust->bad_looks = trust->fault ? trust->bad_looks + (question->fresh || !before) : 0;
    if (trust->fault)
        text_copy(trust->reason, REASON_SIZE,
                  answer->certificate_reason ? answer->certificate_reason : "");
    if (answer->expiry)
        trust->expiry = answer->expiry;
    /* A kept connection would never show that the certificate has been renewed. */
    if (answer->expiry && answer->expires_in < RENEWAL_WINDOW / SECOND)
        look_again(server, MAX(now, trust->looked_at + RENEWAL_CHECK_INTERVAL));

    /* What mended this one, such as the node's clock, may have mended the others. */
    struct server *other;
    if (was_unverified && !server_is_unverified(server))
        POOL_FOREACH (other, server->pool)
            if (server_is_unverified(other))
                look_again(other, now);
    return trust->fault != before;
}
