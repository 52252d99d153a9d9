//! The annotations that the export reads. All others are dropped when an object is parsed.

/// A policy with this annotation set to `true` is left out.
pub const IGNORE: &str = "picket.internal/ignore";
pub const ALLOW_REFLECTION: &str = "liqo.io/allow-reflection";
pub const SKIP_REFLECTION: &str = "liqo.io/skip-reflection";
/// Holds, as JSON, the `metadata` of an object that was written through Calico's own API.
pub const CALICO_METADATA: &str = "projectcalico.org/metadata";
pub const ISTIO_DRY_RUN: &str = "istio.io/dry-run";
pub const KUMA_GATEWAY: &str = "kuma.io/gateway";
/// These two mark Kuma's older zone proxies, which serve every mesh and belong to none.
pub const KUMA_INGRESS: &str = "kuma.io/ingress";
pub const KUMA_EGRESS: &str = "kuma.io/egress";
/// Follows a Service port's number, in the annotation that gives Kuma the port's protocol.
pub const KUMA_PROTOCOL_SUFFIX: &str = ".service.kuma.io/protocol";

pub fn is_read(annotation: &str) -> bool {
    matches!(
        annotation,
        IGNORE
            | ISTIO_DRY_RUN
            | ALLOW_REFLECTION
            | SKIP_REFLECTION
            | KUMA_GATEWAY
            | KUMA_INGRESS
            | KUMA_EGRESS
    ) || annotation.ends_with(KUMA_PROTOCOL_SUFFIX)
}
