use anyhow::Result;
use clap::{Args, Subcommand};
use orch_api::{ALL_NAMESPACES, ServicesQuery};
use orch_core::Name;
use serde_json::{Value, json};

use crate::{exit::Exit, input::args::Globals, render::services};

pub(crate) const EXAMPLES: &str = "\
Examples:
  orch service list                        The services that have a healthy instance
  orch service list --all-namespaces
  orch service info web                    Where its healthy instances are
  orch service info web --tag canary";

#[derive(Debug, Subcommand)]
pub(crate) enum Service {
    /// List the services that have a healthy instance
    #[command(after_help = EXAMPLES)]
    List(Scope),
    /// Show the addresses of a service's healthy instances
    #[command(after_help = EXAMPLES, visible_alias = "show")]
    Info {
        name: Name,
        #[command(flatten)]
        scope: Scope,
    },
}

#[derive(Debug, Args)]
pub(crate) struct Scope {
    /// The namespace [default: $ORCH_NAMESPACE, the token's, or else default]
    #[arg(long, short, value_name = "NAME")]
    namespace: Option<Name>,
    /// Look in every namespace
    #[arg(long, short = 'A', conflicts_with = "namespace")]
    all_namespaces: bool,
    /// Only instances with this tag
    #[arg(long)]
    tag: Option<String>,
}

impl Scope {
    fn query(self) -> ServicesQuery {
        let all = Name::new(ALL_NAMESPACES).ok().filter(|_| self.all_namespaces);
        let filter = self.tag.map(|tag| format!("Tags contains {}", Value::from(tag)));
        ServicesQuery {
            namespace: crate::input::args::namespace_or_env(all.or(self.namespace)),
            filter,
            ..ServicesQuery::default()
        }
    }
}

impl Service {
    pub(crate) async fn run(self, globals: &Globals) -> Result<Exit> {
        let client = globals.client()?;
        match self {
            Service::List(scope) => {
                let listed = client.services(&scope.query()).await?;
                let rows = listed.iter().flat_map(|within| {
                    within.services.iter().map(|it| {
                        json!({
                            "namespace": within.namespace, "name": it.service_name,
                            "instances": it.instances, "tags": it.tags,
                        })
                    })
                });
                let json = json!({"services": rows.collect::<Value>()});
                globals.print(&json, || services::list(&listed))
            }
            Service::Info { name, scope } => {
                let listed = client.service(&name, &scope.query()).await?;
                let rows = listed.iter().map(|it| {
                    json!({
                        "namespace": it.namespace, "job": it.job, "group": it.group,
                        "index": it.index, "attempt": it.attempt, "host": it.host,
                        "address": it.address, "port": it.port, "tags": it.tags, "meta": it.meta,
                    })
                });
                let json = json!({"name": name, "instances": rows.collect::<Value>()});
                globals.print(&json, || services::instances(&name, &listed))
            }
        }
    }
}
