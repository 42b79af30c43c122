"""The patterns of passwords, keys and codes."""

from hushlake.pii.text.patterns.fragments import ASSIGN
from hushlake.pii.text.patterns.pattern import (
    DELIMITED,
    ENDS_AT,
    EXCLUSIVE,
    ISOLATED,
    Pattern,
    build_exclusion,
)

_PASSWORD = (
    r"(?i:[a-z0-9]*(?:pass(?:word|wd|phrase|code|wort)|secret(?:[_-]?(?:access[_-]?)?key)?)\d?"
    r"|pwd|pw|pass|kennwort|contrasena|senha|mot de passe|wachtwoord|haslo|losenord)"
)
_KEY = (
    r"(?i:[a-z0-9]*(?:token|(?:api|access|private|account|auth|signing|encryption|license|subscription"
    r"|client|app|master)[ _-]?key(?:[_-]?id)?|credentials?|sess(?:ion)?[_-]?(?:id|key))"
    r"|auth|authorization|sig|signature|cookie|session|jwt)"
)
_BARE = r"""[^\s"'`,;&<>(){}\[\]=:][^\s"'`,;&<>})\]]*"""
NOT_SET = (
    r"(?i:null|none|nil|true|false|undefined|yes|no|not|n/a|empty|required|missing|invalid|incorrect|expired"
    r"|reset|changed|string|str|redacted|hidden|[*x.?]+|%\w|\$\d|\$\{[^}\n]*\}|<[\w -]*>|\{\{[^}\n]*\}\})\.?"
)
_LINK = r"(?: (?i:is|was|to|is now|set to|reset to|changed to|ist|es|est))?:? "
_VENDOR_KEYS = (
    r"(?:AKIA|ASIA)[A-Z0-9]{16}|gh[pousr]_[A-Za-z0-9]{20,}|github_pat_\w{20,}|glpat-[\w-]{16,}"
    r"|xox[abeprs]-[\w-]{10,}|[sr]k_(?:live|test)_\w{8,}|whsec_\w{16,}|sk-(?:[a-z]+-)?[A-Za-z0-9_]{20}[\w-]*"
    r"|AIza[\w-]{30,}|ya29\.[\w.-]{20,}|SG\.[\w-]{16,}\.[\w-]{16,}|(?:npm|hf|shpat|dop_v1)_[A-Za-z0-9]{30,}"
    r"|pypi-[\w-]{50,}|eyJ[\w-]{10,}\.[\w-]{4,}(?:\.[\w-]*)*|\$(?:2[aby]|argon2i?d?|[156y])\$[\w./$=,+]{20,}"
)


def _build_secret_pattern(form: str, regex: str, min_digits: int = 0, traits: int = 0) -> Pattern:
    return Pattern("SECRET", form, regex, traits=EXCLUSIVE | traits, digits=(min_digits, 1 << 30))


NAMED = (
    build_exclusion(rf"""(?:{_PASSWORD}|{_KEY}){ASSIGN}["']?{NOT_SET}"""),
    _build_secret_pattern("a password after its name", rf"{_PASSWORD}{ASSIGN}(?P<value>{_BARE})"),
    _build_secret_pattern(
        "a password after its name",
        rf"""{_PASSWORD}{ASSIGN}(?P<value>{_BARE}(?:[,;&)\]}}<>][^\s"',;&=:<]*[^\s"',;&=:<>)\]}}])+)""",
        traits=DELIMITED,
    ),
    _build_secret_pattern(
        "a quoted password",
        rf"""(?:{_PASSWORD}(?:{ASSIGN}|{_LINK})|(?i:identified by ))"""
        r"""(?:"(?P<value>[^"\s,:][^"\n]*))""",
    ),
    _build_secret_pattern(
        "a quoted password",
        rf"(?:{_PASSWORD}(?:{ASSIGN}|{_LINK})|(?i:identified by ))'(?P<value>[^'\s,:][^'\n]*)",
    ),
    _build_secret_pattern(
        "a password after its name",
        rf"""{_PASSWORD}(?:{_LINK}|>)(?P<value>[^\s"'<(=:-][^\s<]{{2,}}[^\s<.,;)"'])""",
        min_digits=1,
    ),
    _build_secret_pattern(
        "a key after its name", rf"""{_KEY}(?:{ASSIGN}["']?|{_LINK}|>)(?P<value>\w[\w./+~=-]{{6,}}[\w=])""", 1
    ),
    _build_secret_pattern(
        "a key after its name", rf"""{_KEY}{ASSIGN}["']?(?P<value>[A-Za-z]{{20}}[\w/+=-]*)"""
    ),
    _build_secret_pattern(
        "a key after its name", rf"""(?i:key){ASSIGN}["']?(?P<value>[A-Za-z0-9+]{{20}}[\w/+=-]*)""", 2
    ),
    _build_secret_pattern(
        "an HTTP credential", r"""(?:-u|--user) ["']?[\w.@-]+:(?P<value>[^\s"'$\d][^\s"']*)"""
    ),
    _build_secret_pattern("an HTTP credential", r"(?i:bearer) (?P<value>[\w./+~=-]{7,}[\w=])", 1),
    _build_secret_pattern(
        "an HTTP credential",
        rf"""(?i:authorization){ASSIGN}["']?(?i:bearer|basic|token) (?P<value>[\w./+~=-]{{4,}})""",
    ),
    _build_secret_pattern(
        "a password in a URL", r"[a-z][a-z0-9]*://[^\s:/@]*:(?P<value>[^\s/@$<{][^\s/]*@)", traits=ENDS_AT
    ),
    _build_secret_pattern(
        "a PIN or security code",
        rf"""(?i:cvv2?|cvc2?|pin|otp|passcode|(?:security|verification) code)(?:{ASSIGN}["']?|{_LINK})"""
        r"(?P<value>\d{3,8})",
    ),
    # A longer CID, or a `cid=` parameter, is a customer's or a campaign's id.
    _build_secret_pattern(
        "a card's security code",
        rf"""(?:CID(?:{ASSIGN}["']?|{_LINK})|[Cc]id(?::| is) )(?P<value>\d{{3,4}})""",
        traits=ISOLATED,
    ),
)
CODE_IN_URL = _build_secret_pattern(
    "a one-time code in a URL",
    r"(?i:reset|verify|confirm|activate|callback|invite)[\w/.-]{0,20}\?(?:code|key|t)=(?P<value>\w[\w.-]{9,})",
)
KEYS = (
    _build_secret_pattern("a known kind of key", _VENDOR_KEYS),
    _build_secret_pattern(
        "a private key",
        r"-----BEGIN [A-Z ]*PRIVATE KEY[A-Z ]*-----(?:[\w\s+/=:,\\]|-\w)*(?:-----END [A-Z ]*-----)?",
    ),
)
