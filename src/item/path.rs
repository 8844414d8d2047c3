//! Paths into an item. `*` stands for any text within one name, and `**` for any depth.

pub fn has_wildcard(path: &str) -> bool {
    path.contains('*')
}

/// Whether `name` matches one segment of a path, which may have wildcards.
pub fn fits(piece: &str, name: &str) -> bool {
    let Some((start, wild)) = piece.split_once('*') else { return piece == name };
    let (middle, end) = wild.rsplit_once('*').unwrap_or(("", wild));
    let inner = name.strip_prefix(start).and_then(|rest| rest.strip_suffix(end));
    let skip = |rest: Option<_>, part| str::split_once(rest?, part).map(|(_, after)| after);
    middle.split('*').fold(inner, skip).is_some()
}

/// Returns each way to split the path into its first name and the rest. Names may contain dots, so `a.b` is both `b`
/// inside `a` and the attribute `a.b`.
pub fn literal_splits(path: &str) -> impl Iterator<Item = (&str, Option<&str>)> {
    let inner = path.match_indices('.').map(|(dot, _)| (&path[..dot], Some(&path[dot + 1..])));
    inner.chain([(path, None)])
}

/// Like `literal_splits`, but `**.a` splits into `a`, a name that ends in `.a`, or any name followed by `**.a` again.
pub fn splits(path: &str) -> impl Iterator<Item = (&str, Option<&str>)> {
    let here = path.trim_start_matches("**.");
    let star = (path.len() - here.len()).checked_sub("*.".len());
    let dotted = star.into_iter().flat_map(move |star| literal_splits(&path[star..]).skip(1));
    literal_splits(here).chain(dotted).chain(star.map(|_| ("*", Some(path))))
}

/// What a path says about the members of a list.
#[derive(Clone, Copy, PartialEq)]
pub enum PastMembers<'a> {
    /// The path does not start with a `*` for the members.
    NoStar,
    /// The path ends at the members, and so matches each as a whole.
    Ends,
    /// The path goes on inside each member.
    Continues(&'a str),
}

/// Strips a leading `*` that stands for a list's members.
pub fn past_members(path: &str) -> PastMembers<'_> {
    match path {
        "*" | "**" => PastMembers::Ends,
        _ => path.strip_prefix("*.").map_or(PastMembers::NoStar, PastMembers::Continues),
    }
}

/// Whether the path matches this top-level attribute as a whole.
pub fn names(path: &str, attribute: &str) -> bool {
    splits(path).any(|(piece, rest)| rest.is_none() && fits(piece, attribute))
}

/// Whether `path` matches `place` or one of its ancestors.
pub fn covers(path: &str, place: &str) -> bool {
    meets(path, place, &|rest, _| rest.is_none())
}

/// Whether `path` leads to something inside `place`.
pub fn goes_into(path: &str, place: &str) -> bool {
    meets(path, place, &|rest, deeper| rest.is_some() && deeper.is_none())
}

fn meets(path: &str, place: &str, is_met: &dyn Fn(Option<&str>, Option<&str>) -> bool) -> bool {
    splits(path).any(|(piece, rest)| {
        let is_step = |name: &str| {
            piece == name || (!name.contains('.') && name != "**" && fits(piece, name))
        };
        literal_splits(place).filter(|(name, _)| is_step(name)).any(|(_, deeper)| {
            is_met(rest, deeper)
                || rest.zip(deeper).is_some_and(|(rest, deeper)| meets(rest, deeper, is_met))
        })
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_star_stays_within_one_name() {
        for (piece, name, is_fit) in [
            ("tmp_*", "tmp_", true),
            ("tmp_*", "a_tmp_b", false),
            ("a*a", "a", false),
            ("*a*b*", "xbxaxbx", true),
            ("*a*b*", "ba", false),
            ("a?", "ab", false),
        ] {
            assert_eq!(fits(piece, name), is_fit, "{piece} {name}");
        }
        assert!(covers("**.ssn", "ssn") && covers("**.ssn", "a.b.ssn.c") && covers("a.*", "a.b"));
        assert!(names("**.ssn", "p.ssn") && !names("**.ssn", "p_ssn"));
        assert!(!covers("*ssn", "a.ssn") && !covers("a.b", "a") && !covers("*.b", "a.a.b"));
        assert!(goes_into("**.ssn", "a.b") && goes_into("a.b", "a") && !goes_into("a", "a"));
    }
}
