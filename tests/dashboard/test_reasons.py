"""Every reason that a built-in controller can give is staged and healed in a test, or is listed here with why not."""

import re

from reconcilers.registry import built_in
from tests.dashboard.test_next_steps import STAGED
from tests.reasons import reasons_in_source

# Those whose command a test of its own carries out: in test_next_steps.py, test_deliveries.py and test_sources.py.
HEALED_APART = """
    DeadLettered DeadLettersExpiring DeadLettersWaiting GatewayCannotRewrite KeysStuck LeftoversFound NotGranted
    SecretNotFound AuditLogsNotAllowed BucketNotAllowed
"""
NO_COMMAND = {
    "It is no fault.": """
        AsExpected DeadLettersNotKept DefaultAuthorizationMode IdentityIgnored NoData NotChecked UpToDate
    """,
    "It passes by itself, or when another object's fault is mended.": """
        BrokerNotConfigured CertificateNotYetValid ChildDeleting ChildNotReady ChildPending Deleting
        DependencyNotConfigured DependencyNotReady EventPoliciesNotReady NoOrderedQueue QueueBeingDeleted QueueNotReady
        Updating
    """,
    "It stands for any error, and only the message tells which.": """
        ApplyFailed ConnectionSecretFailed DeadlineExceeded Error Forbidden Invalid PrereqsNotReady
        NoToken SyncError WatchFailed
    """,
    "Only the user knows the value that was meant.": """
        BackendNotFound BucketNotFound DeadLetterSinkNotAddressable DeadLetterTopicMissing DependencyInvalid FailedGet
        GatewayNotConfigured GatewayNotFound GetFailed InvalidControlPlane InvalidSpec KindNotServed
        MatchingBudgetExceeded MissingEndpoints NoIngressConfig NoIngressDomain NoMatchingParent NotFound ReferenceError
        ReplyLoop ResolveFailed ResourceNotFound RouteTooLarge SinkNotAddressable SubjectsNotResolved
        TooManyEventPolicies
        SubscriberNotAddressable TopicNotFound UpdateFailed
    """,
    "It takes a certificate or key that only the user can get.": """
        CertificateExpired CertificateNameMismatch InvalidCertKey InvalidServerCertRouterCerts InvalidServingCert
        MalformedIngressCACertsPem MalformedRouterCertsPEM MissingCA MissingIngressCACerts MissingRouterCertsPEM
        MissingSystemServingCert NoDefaultIngressCAConfigMap NoRootCARouterCerts NoRouterCertSecret
        NoServerCertRouterCerts SecretInvalid WaitingForCertKey
    """,
    "The fault is in a program or a machine that is not ours.": """
        DeadLetterSinkFailing Dropped EndpointUnavailable EventsLooping GatewayNotReady GenerationNotEqual
        IngressNotConfigured MissingSubsets NoReadyIngressNodes NonReadyEndpoints NotReady OtherBrokerClass SinkFailing
        SubscriberFailing SubscriberHanging UnhealthyPods
    """,
    "The fault is at Google, or in the rights there.": """
        BackupFailed BackupOverdue CannotPull PublishFailing RetryQueueFailing SubscriptionConfigUpdateFailed
        SubscriptionCreationFailed SubscriptionDeletionFailed SubscriptionReconcileFailed SubscriptionVerificationFailed
        TopicConfigUpdateFailed TopicCreationFailed TopicDeletionFailed TopicDenied TopicVerificationFailed
        CallFailed CallRefused PermissionDenied
    """,
    "It takes the consent of whoever owns another object.": """
        DomainAlreadyClaimed KindForbidden NoMatchingListenerHostname NotAllowed NotAllowedByListeners NotOwned
        DestinationNotAllowed SenderNotAllowed
    """,
    "It takes a change to the installation, which may be made with Helm, Git or by hand.": """
        ConnectionSecretPending DataPlaneNotServing DomainClaimFailed NoStatusSubresource Overloaded ReplicaFailing
        RouteAPIMissing TargetsConfigNotStored TicksLate
    """,
    "Someone must decide what to give up, or what to do again.": """
        EventSetAside MessageTooLarge OrphansFound QueueShareUsed SubscriberNotRouted TargetsConfigFull TicksDropped
        TooManyListeners
    """,
}
# What a step may offer all the same: an editor, a look, or a pause that saves attempts.
NO_CURE = re.compile(
    r"kubectl (edit|get) |pilothouse (why|doctor|events (list|kept))|delivery=paused|--cert=FILE"
)


def steps():
    return [
        (key.partition("/")[0], step)
        for each in built_in().descriptors
        for key, step in each.next_steps.items()
    ]


def test_each_reason_is_healed_by_its_command_or_says_why_it_has_none():
    healed = {each.values[0] for each in STAGED} | set(HEALED_APART.split())
    listed = [*healed, *(reason for reasons in NO_COMMAND.values() for reason in reasons.split())]
    assert sorted(listed) == sorted({*reasons_in_source(), *(reason for reason, _ in steps())})


def test_no_reason_that_is_listed_as_having_no_command_has_one():
    listed = " ".join(NO_COMMAND.values()).split()
    commands = [
        (reason, step)
        for reason, step in steps()
        if reason in listed and isinstance(step, str) and re.search(r"(kubectl|pilothouse) [a-z]", step)
    ]
    assert [each for each in commands if not NO_CURE.search(each[1])] == []
