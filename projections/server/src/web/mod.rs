//! The web page's files. They hold no data, so they need no token; what the page reads does.

pub(crate) mod loopback;

use axum::{
    extract::Request,
    http::{HeaderName, Method, header},
    middleware::Next,
    response::{IntoResponse, Response},
};

/// Nothing from elsewhere, nothing inline, and no string that becomes markup or code.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";

macro_rules! files {
    ($($name:literal)+) => { &[$(($name, include_str!(concat!("../../page/", $name)))),+] };
}

const FILES: &[(&str, &str)] = files! {
    "icon.svg" "index.html" "main.js"
    "job/auction.js" "job/instances.js" "job/job.js" "job/orders.js" "job/output.js" "job/past.js"
    "job/spec.js" "job/timeline.js" "job/versions.js" "job/why.js"
    "lib/api.js" "lib/dom.js" "lib/format.js" "lib/orders.js" "lib/parts.js" "lib/recent.js"
    "lib/route.js" "lib/stream.js" "lib/usage.js"
    "style/base.css" "style/history.css" "style/parts.css" "style/work.css"
    "views/event.js" "views/events.js" "views/frame.js" "views/host.js" "views/hosts.js"
    "views/jobs.js" "views/query.js" "views/queues.js" "views/services.js" "views/slider.js"
    "views/totals.js"
};

/// Answers for the page's files, and passes every other request on.
pub(crate) async fn serve(request: Request, next: Next) -> Response {
    let is_read = matches!(*request.method(), Method::GET | Method::HEAD);
    let Some((name, text)) = file_at(request.uri().path()).filter(|_| is_read) else {
        return next.run(request).await;
    };
    let content_type = match name.rsplit('.').next() {
        Some("html") => "text/html; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("js") => "text/javascript; charset=utf-8",
        _ => "image/svg+xml",
    };
    let headers = [
        (header::CONTENT_TYPE, content_type),
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        // A site that opens the page in a window cannot steer it afterwards.
        (HeaderName::from_static("cross-origin-opener-policy"), "same-origin"),
        (header::REFERRER_POLICY, "no-referrer"),
        // After an upgrade, old and new modules must not mix.
        (header::CACHE_CONTROL, "no-cache"),
        // A stranger keeps no connection.
        (header::CONNECTION, "close"),
    ];
    (headers, text).into_response()
}

fn file_at(path: &str) -> Option<(&'static str, &'static str)> {
    let wanted = if path == "/" { "index.html" } else { path.strip_prefix("/ui/")? };
    FILES.iter().copied().find(|(name, _)| *name == wanted)
}
