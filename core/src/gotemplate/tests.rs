use serde_json::json;

use super::*;
use crate::{
    AttemptId, Generation,
    model::service_instance::InstanceDetails,
    protocol::subscription::{HostListing, Plaintext, ServiceInstance},
};

const SECRETS: [(&str, &str); 5] = [
    ("app/a", "1"),
    ("app/b/c", "2"),
    ("app/b/d", "3"),
    ("db", r#"{"user":"u","password":"hunter2"}"#),
    ("doc", "a: [1, yes, '2']\nb: &x {c: 1.5}\nd: {<<: *x, e: ~}\n"),
];

static NAME: Name = Name::DEFAULT;

#[derive(Default)]
pub(super) struct Fixed<'a> {
    /// Every secret and every variable has this value.
    all: Option<&'a str>,
    has_vault: bool,
}

impl<'a> Fixed<'a> {
    pub(super) fn all(value: &'a str) -> Self {
        Fixed { all: Some(value), has_vault: false }
    }
}

fn host() -> HostListing {
    let labels = [("rack".into(), "r1".into())].into();
    HostListing {
        name: "default".into(),
        address: "10.0.0.1".into(),
        datacenter: "dc1".into(),
        labels,
    }
}

/// The third is not healthy.
fn instance(port: u16) -> ServiceInstance {
    let meta = [("shard".into(), port.to_string())].into();
    ServiceInstance {
        attempt: AttemptId { seq: port.into(), generation: Generation(1) },
        host: Name::DEFAULT,
        address: "10.0.0.1".into(),
        port,
        tags: vec![format!("t{port}"), "all".into()],
        details: InstanceDetails { job: "j".into(), meta, is_unhealthy: port == 3, host: host() },
    }
}

impl Sources for Fixed<'_> {
    fn env(&self, name: &str) -> Option<&str> {
        self.all.or((name == "A").then_some("a"))
    }

    fn read(&mut self, input: Input) -> Result<Found, Halt> {
        let instances = |name: &str, count| match name {
            "web" | "shop.api" => (1..=count).map(instance).collect(),
            _ => Vec::new(),
        };
        Ok(match input {
            Input::Secret(name) => {
                let own = SECRETS.iter().find(|it| it.0 == name.as_str()).map(|it| it.1);
                Found::Secret(self.all.or(own).map(|it| Plaintext(it.to_owned().into())))
            }
            Input::SecretNames(prefix) => {
                let under = SECRETS.iter().filter(|it| it.0.starts_with(&prefix));
                Found::Names(under.map(|it| it.0.parse().unwrap()).collect())
            }
            Input::Service(name) => Found::Service(instances(&name, 2)),
            Input::Registered(name) => Found::Service(instances(&name, 3)),
            Input::Host(_) | Input::Hosts => Found::Hosts(vec![host()]),
            _ => Found::Services(vec![(Name::DEFAULT, Vec::new())]),
        })
    }

    fn vault(&mut self, query: VaultQuery) -> Result<Option<serde_json::Value>, Halt> {
        let data = match query {
            VaultQuery::Read(path) => json!({"data": {"path": path, "port": 1_000_000}}),
            VaultQuery::Write(_, data) => {
                json!({"certificate": data.get("cn"), "private_key": "K"})
            }
            VaultQuery::List(_) => json!({"keys": ["b", "a/"]}),
        };
        Ok(self.has_vault.then(|| json!({"data": data, "lease_duration": 60})))
    }

    fn interfaces(&self) -> Vec<Interface> {
        let all = [("lo", "127.0.0.1", 8), ("docker0", "172.17.0.1", 16), ("eth0", "fd00::2", 64)];
        let more = [("eth0", "192.168.1.5", 24), ("eth1", "8.8.4.4", 24)];
        let interface = |(name, address, prefix_bits): (&str, &str, u32)| Interface {
            name: name.into(),
            address: address.parse().unwrap(),
            prefix_bits,
            flags: vec!["up"],
            has_default_route: name == "eth0",
        };
        all.into_iter().chain(more).map(interface).collect()
    }

    fn namespace(&self) -> &Name {
        &NAME
    }

    fn host(&self) -> &Name {
        &NAME
    }

    fn now(&self) -> Timestamp {
        Timestamp(86_400_000)
    }
}

fn rendered_with(text: &str, mut sources: Fixed, options: Options) -> Result<String, String> {
    Parsed::new(text, ("{{", "}}"))?.render(&mut sources, options).map_err(|halt| halt.to_string())
}

fn rendered(text: &str) -> Result<String, String> {
    rendered_with(text, Fixed::default(), Options::default())
}

const NOMAD: Options = Options { dialect: Dialect::Nomad, error_on_missing_key: false };

/// Each line is a template, ` => ` and its result. That of a failure starts with `!`.
fn check(table: &str, has_vault: bool, options: Options) {
    let wrong = table.trim().lines().filter_map(|line| {
        let (text, expected) = line.trim().rsplit_once(" => ").unwrap();
        let got = rendered_with(text, Fixed { all: None, has_vault }, options);
        let is_right = match (&got, expected.strip_prefix('!')) {
            (Ok(got), None) => *got == expected.replace('⏎', "\n"),
            (Err(got), Some(part)) => got.contains(part),
            _ => false,
        };
        (!is_right).then(|| format!("{line}\n  gave {got:?}\n"))
    });
    assert_eq!(wrong.collect::<String>(), "");
}

#[test]
fn templates_render_as_in_go() {
    for (text, expected) in [
        ("a \n{{- /* c */ -}}\n b {{-3}} {{ \"}}\" }}", "ab -3 }}"),
        (
            r#"{{ or (env "B") "b" }}{{ env "A" | toUpper | printf "%s-%03d-%q" "x" 7 }}"#,
            "bx-007-\"A\"",
        ),
        (r#"{{range $i, $s := service "web"}}{{if $i}},{{end}}{{$s.Port}}{{end}}"#, "1,2"),
        (r#"{{with service "t2.web"}}{{(index . 0).Port}}{{end}}"#, "2"),
        (r#"{{range service "none"}}x{{else}}empty{{end}}"#, "empty"),
        (r#"{{$id := env "A" -}} {{len (nomadService 1 $id "web")}}"#, "1"),
        (r#"{{if keyExists "no"}}1{{else if eq 1 2 1}}2{{else}}3{{end}}"#, "2"),
        (r#"{{with secret "db"}}{{.Data.user}}{{.Data.data.user}}{{end}}"#, "uu"),
        (r#"{{(secret "db" | parseJSON).user}}{{keyOrDefault "no" "d"}}"#, "ud"),
        (
            r#"{{range $k, $v := nomadVar "db"}}{{$k}}={{$v.Value}};{{end}}"#,
            "password=hunter2;user=u;",
        ),
        ("{{$n := 0}}{{range 9}}{{if gt . 2}}{{break}}{{end}}{{$n = add $n .}}{{end}}{{$n}}", "3"),
        (r#"{{5 | subtract 2}} {{split "," "a,b" | toJSON}}"#, r#"3 ["a","b"]"#),
        (r#"{{timestamp}} {{timestamp "2006/01/02"}}"#, "1970-01-02T00:00:00Z 1970/01/02"),
        (r#"{{and false (key "no")}} {{regexReplaceAll "(a)b" "$1" "abab"}}"#, "false aa"),
    ] {
        assert_eq!(rendered(text).as_deref(), Ok(expected), "{text}");
    }
    let other = Parsed::new(r#"{{x}} [[ key "db" | len ]]"#, ("[[", "]]")).unwrap();
    assert_eq!(other.render(&mut Fixed::default(), Options::default()).unwrap(), "{{x}} 33");
    assert_eq!(Vec::from_iter(&other.reads.secrets), ["db"]);
}

#[test]
fn faults_name_their_line_and_never_a_value() {
    let nested = format!("{{{{ {}1 }}}}", "(".repeat(10_000));
    for (text, expected) in [
        ("\n{{ nope }}", "line 2: unknown function nope"),
        ("{{ if 1 }}", "line 1: the block of line 1 needs an `end`"),
        ("{{ $x }}", "line 1: $x is not declared"),
        ("{{ env }}", "line 1: env cannot take 0 arguments"),
        ("{{ 1", "line 1: a closing }} is missing"),
        (&nested, "line 1: it nests over 48 deep"),
        (r#"{{ key "db" | parseInt }}"#, "line 1: parseInt: that is not a whole number"),
        (r#"{{ key "no" }}"#, "waiting for secret no, which is not set"),
        (
            r#"{{$a := printf "%255s" ""}}{{regexReplaceAll " *x| " "" (replaceAll " " $a $a)}}"#,
            "line 1: it takes too much work",
        ),
        ("{{range 99999999999}}{{end}}", "line 1: it takes too much work"),
        (
            "{{$s := `x`}}{{range 99}}{{$s = print $s $s}}{{end}}",
            "line 1: print: a text can be at most 1 MiB",
        ),
    ] {
        assert_eq!(rendered(text), Err(expected.into()));
    }
}

/// Each function, given values of every type.
#[test]
fn no_call_panics() {
    let values = r#""";"é%";"%[9]d%.3";"app";"a: [";"-";0;-1;-9223372036854775808;9223372036854775807;1e300;nil;true;(service "web");(nomadVar "db");(tree "app");(sprig_list 1 "a" nil)"#;
    let (values, mut rng) = (Vec::from_iter(values.split(';')), fastrand::Rng::with_seed(1));
    let mut results = 0;
    for name in function_names() {
        for count in (0..40).map(|round| round % 4) {
            let arguments: Vec<&str> =
                (0..count).map(|_| values[rng.usize(..values.len())]).collect();
            let text = format!("A={{{{ {name} {} }}}}", arguments.join(" "));
            let Ok(parsed) = Parsed::new(&text, ("{{", "}}")) else { continue };
            results += usize::from(parsed.render_env(&mut Fixed::default(), NOMAD).is_ok());
        }
    }
    assert!(results > 500, "{results}");
}

#[test]
fn the_language_is_gos() {
    let table = r#"
        {{define "p"}}<{{.}}{{$}}>{{end}}{{template "p" 1}}{{block "b" "x"}}{{.}}{{end}} => <11>x
        {{define "p"}}{{template "p"}}{{end}}{{template "p"}} => !nest too deep
        {{template "p"}} => !no template "p" is defined
        {{0x10}} {{0o17}} {{010}} {{1_000}} {{'a'}} {{1e6}} {{.5}} {{"\x41\101\u00e9"}} => 16 15 8 1000 97 1e+06 0.5 AAé
        {{print 1 2 "a" 3}} {{slice "abcd" 1 3}} {{divide 2 5}} {{divide 2.0 5}} {{maximum 2 3}} => 1 2a3 bc 2 2.5 3
        {{printf "%+d|%5.1f|%-3s|%.1s|%#x|%X|%04d|%[1]d" 1 2.26 "a" "bc" 255 "j" -5}} => +1|  2.3|a  |b|0xff|6A|-005|1
        {{urlquery "a b/é&"}} {{html "<'>"}} {{js "'<"}} => a+b%2F%C3%A9%26 &lt;&#39;&gt; \'\u003C
        {{timestamp "Mon Jan _2 3:04PM 06 Z07:00"}} => Fri Jan  2 12:00AM 70 Z
        {{printf "%d %s" "a"}} {{printf "%s" "a" 1}} {{toUpper "àß"}} {{sprig_int "0x10"}} => %!d(string=a) %!s(MISSING) a%!(EXTRA int=1) Àß 16
        {{if false}}{{regexMatch `\pL` "a"}}{{end}} => !a class such as
        {{file "x"}} => !`source` of a template
    "#;
    check(table, false, NOMAD);
}

#[test]
fn consul_templates_helpers_give_its_results() {
    let table = r#"
        {{toJSON "<"}} {{toUnescapedJSON "<"}} {{parseJSON "[1000000]"}} {{parseJSON "[1000000]" | toJSON}} => "\u003c" "<" [1e+06] [1000000]
        {{key "doc" | parseYAML | toJSON}} => {"a":[1,true,"2"],"b":{"c":1.5},"d":{"c":1.5,"e":null}}
        {{key "doc" | parseYAML | toYAML}} => a:⏎- 1⏎- true⏎- "2"⏎b:⏎  c: 1.5⏎d:⏎  c: 1.5⏎  e: null
        {{tree "app" | explode | toTOML}} => a = "1"⏎⏎[b]⏎  c = "2"⏎  d = "3"
        {{md5sum "a"}} {{sha256Hex "a" | printf "%.8s"}} {{toTitle "a b-c"}} {{trim "x" "xax"}} => 0cc175b9c0f1b6a831c399e269772661 ca978112 A B-C a
        {{parseInt ""}} {{range loop "2"}}{{.}}{{end}} {{splitToMap "," "=" "a=1,b"}} => 0 01 map[a:1]
        {{scratch.MapSet "m" "b" 1}}{{scratch.MapSetX "m" "b" 2}}{{scratch.MapValues "m"}} => [1]
        {{containsAll (sprig_list "a" "b") (split "," "b,a")}} {{mustEnv "A"}} => true a
        {{mergeMap (parseJSON `{"a":{"b":1}}`) (parseJSON `{"a":{"b":2,"c":3}}`)}} => map[a:map[b:1 c:3]]
        {{env "B" | sprig_default "d" | sprig_quote}} {{sprig_list 2 1 2 | sprig_uniq | sprig_join "-"}} => "d" 2-1
    "#;
    check(table, false, NOMAD);
}

#[test]
fn keys_and_variables_have_their_fields() {
    let table = r#"
        {{range ls "app"}}{{.Key}}={{.Value}} {{.Path}}{{end}} {{key "/app/a@dc1"}} => a=1 app/a 1
        {{range $top, $all := tree "app/" | byKey}}{{$top}}:{{range $all}}{{.Key}}{{end}}{{end}} => b:cd
        {{safeLs "none"}} => !waiting for a secret under "none"
        {{range nomadVarList "app/b"}}{{.}} {{(nomadVar .Path).value}};{{end}} => app/b/c 2;app/b/d 3;
        {{with nomadVar "/db@default.global"}}{{.Values}} [{{.no}}] {{.Parent.Path}} {{.user.Key}} {{toJSON .}}{{end}} => [hunter2 u] [] db user {"password":"hunter2","user":"u"}
        {{nomadVar "db@other"}} => !only the variables of its own namespace
        {{secrets "app"}} {{range $k, $v := (secret "/db").Data}}{{$k}};{{end}} => [a b/] password;user;
        {{(secret "db").Data.no}} => <no value>
        {{(secret "db").Data.no.more}} => !the field more is missing
        {{(secret "db").Data.no | base64Encode}} => !its argument is missing
        {{pkiCert "pki/issue/x" "cn=a"}} => !the task has no Vault
    "#;
    check(table, false, NOMAD);
    let strict = Options { error_on_missing_key: true, ..NOMAD };
    check(r#"{{(nomadVar "db").no}} => !the map has no key no"#, false, strict);
    check(r#"{{(secret "db").Data.no.more | default 1}} => 1"#, false, Options::default());
}

#[test]
fn vaults_answers_have_their_fields() {
    let table = r#"
        {{with secret "/kv/a/"}}{{.Data.data.path}} {{.Data.data.port}} {{.LeaseDuration}}{{end}} => kv/a 1000000 60
        {{with pkiCert "pki/issue/x" "cn = a"}}{{.Cert}}{{.Data.Key}}{{end}}{{secrets "kv"}} => a⏎K⏎[a/ b]
        {{secret "pki/issue/x" "hunter2"}} => !write KEY=VALUE
        {{key "app/a"}} => 1
    "#;
    check(table, true, NOMAD);
}

#[test]
fn services_and_hosts_have_their_fields() {
    let table = r#"
        {{len (service "web")}}{{len (nomadService "web")}}{{len (service "web|any")}}{{len (service "web" "critical")}} => 2331
        {{len (service "shop.api")}}{{len (service "t1.shop.api")}}{{len (service "t9.web")}} => 210
        {{len (service "web@dc1~_agent")}}{{len (service "web@east")}}{{len (nomadService "web@global")}} => 203
        {{with index (nomadService "web") 2}}{{.JobID}} {{.Datacenter}} {{.ServiceMeta.shard}}[{{.NodeMeta.no}}] {{.Tags}} {{.Status}}{{end}} => j dc1 3[] [all t3] critical
        {{range service "web"}}{{.Adress}}{{end}} => !there is no field Adress, only ID,
        {{range $k, $v := service "web" | byMeta "shard|int,no"}}{{$k}} {{end}}{{len (service "web" | byTag).all}} => 00001__no_no_ 00002__no_no_ 2
        {{with node}}{{.Node.Meta.rack}}{{end}} {{node.Node.Address}} {{len nodes}} {{datacenters}} => r1 10.0.0.1 1 [dc1]
        {{with node}}{{.Services}}{{end}} => !not supported
        {{sockaddr "GetPrivateIP"}} {{sockaddr "GetPublicIP"}} {{sockaddr "GetInterfaceIP" `"docker"`}} => 192.168.1.5 8.8.4.4 172.17.0.1
        {{sockaddr `GetPrivateInterfaces | include "network" "172.16.0.0/12" | attr "name"`}} => docker0
        {{sockaddr `GetAllInterfaces | exclude "type" "IPv6" | sort "-address" | limit 2 | join "address" ","`}} => 192.168.1.5,172.17.0.1
        {{if false}}{{sockaddr `GetPublicInterfaces | attr "octets"`}}{{end}} => !the attributes are
    "#;
    check(table, false, NOMAD);
}
