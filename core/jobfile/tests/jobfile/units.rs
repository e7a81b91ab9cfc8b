use orch_core::Millis;
use orch_jobfile::{parse_cores, parse_duration, parse_size};

#[test]
fn cores_are_read_exactly() {
    for text in ["0.25", ".25", "250m", " 0.250 cores ", "2.5e-1", "+0.25"] {
        assert_eq!(parse_cores(text), Ok(250), "{text}");
    }
    assert_eq!(parse_cores("1.001"), Ok(1001));
}

#[test]
fn sizes_are_binary_only_with_an_i() {
    for text in ["64MiB", "64Mi", "64 mib", "65536KiB", "67_108_864 bytes", "0.0625GiB"] {
        assert_eq!(parse_size(text), Ok(64 << 20), "{text}");
    }
    for text in ["1.5 GB", "1500M", "1500mb", "1.5\u{a0}G"] {
        assert_eq!(parse_size(text), Ok(1_500_000_000), "{text}");
    }
    assert_eq!(["0", "0.1KiB"].map(parse_size), [Ok(0), Ok(102)]);
}

#[test]
fn durations_add_up_their_parts() {
    for text in ["1h30m", "1h 30m", "90 minutes", "1.5h", "5400s", "1h29m59s1000ms"] {
        assert_eq!(parse_duration(text), Ok(Millis(5_400_000)), "{text}");
    }
    assert_eq!(parse_duration("0"), Ok(Millis(0)));
}

#[test]
fn what_is_unclear_is_refused_with_the_fix() {
    let duration = |text| parse_duration(text).map(|millis| millis.0);
    for (result, fix) in [
        (parse_size("64"), "write `64MiB`"),
        (parse_size("1,5GB"), "use a point"),
        (parse_size("-1GiB"), "cannot be negative"),
        (parse_size("64 MiBs"), "as in 64MiB"),
        (parse_size("1.2.3GiB"), "is not a size"),
        (parse_size("99999999PiB"), "too large"),
        (parse_size(&format!("{}B", "9".repeat(60))), "too large"),
        (parse_cores("0.0001"), "finer than 0.001"),
        (parse_cores("500MHz"), "0.25 or 250m"),
        (parse_cores("NaN"), "is not a number"),
        (parse_cores("1e999"), "too large"),
        (duration("30"), "write `30s`"),
        (duration("1h30"), "as in 30s"),
        (duration(""), "is not a duration"),
    ] {
        assert!(result.as_ref().is_err_and(|error| error.contains(fix)), "{fix}: {result:?}");
    }
}
