"""What to do about each reason that a DomainMapping can show."""

NEXT_STEPS = {
    "InvalidSpec": "Correct the fields that the message names, and apply the object again.",
    "InvalidControlPlane": "Correct spec.domainMapping in the ControlPlane `cluster`.",
    "DomainAlreadyClaimed": (
        "Use another domain, or have an admin give this namespace the ClusterDomainClaim of that name."
    ),
    "DomainClaimFailed": "Let the manager create ClusterDomainClaims. It is retried by itself.",
    "SecretNotFound": (
        "Correct spec.tls.secretName, or create the Secret from your certificate: "
        "kubectl create secret tls {subject} -n {namespace} --cert=tls.crt --key=tls.key"
    ),
    "SecretInvalid": "Make the Secret again with `kubectl create secret tls NAME --cert=FILE --key=FILE`.",
    "CertificateExpired": "Renew the certificate, and put it in the Secret.",
    "CertificateNotYetValid": "Wait, or put a certificate that is valid now in the Secret.",
    "CertificateNameMismatch": "Put a certificate for {name} in the Secret, or correct spec.tls.secretName.",
    "ResolveFailed": (
        "Create the target, or correct spec.ref. A kind that Pilothouse may not read needs a ClusterRole "
        "with the label duck.knative.dev/addressable=true."
    ),
    "GatewayNotConfigured": (
        "In the ControlPlane `cluster`, set spec.domainMapping.gateway, or set spec.domainMapping.route "
        "to KnativeIngress."
    ),
    "GatewayNotFound": "Create it, or correct spec.domainMapping.gateway: kubectl edit controlplane cluster",
    "GatewayCannotRewrite": (
        "Use a Gateway of the class gke-l7-global-external-managed. Or, if the backend takes the domain as its Host: "
        "kubectl annotate {kind} {name} -n {namespace} pilothouse.dev/preserve-host=true"
    ),
    "GatewayNotReady": "Ask whoever runs the Gateway to mend what the message names.",
    "RouteAPIMissing": (
        "Install that CRD, or change spec.domainMapping.route. Without ListenerSets, "
        "set spec.domainMapping.tlsListener to Gateway."
    ),
    "TooManyListeners": "Delete a DomainMapping that has spec.tls, or have an admin raise the limit.",
    "NotOwned": "Another route has this name. To hand it to the DomainMapping, annotate it as the message says.",
    "IngressNotConfigured": (
        "Check that the Gateway exists and that its controller runs. If that never reports on a ListenerSet, "
        "set spec.domainMapping.tlsListener to Gateway."
    ),
    "NotAllowedByListeners": "Admit this namespace in allowedRoutes of the Gateway's listener.",
    "NotAllowed": "Admit this namespace in the Gateway's spec.allowedListeners.",
    "NoMatchingListenerHostname": "Give the Gateway a listener whose hostname covers this domain.",
    "NoMatchingParent": "Correct spec.domainMapping.gateway in the ControlPlane `cluster`.",
    "BackendNotFound": "Create the Service that the route names, and check that the Gateway supports its type.",
}
