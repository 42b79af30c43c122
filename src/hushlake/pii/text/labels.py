"""The words that introduce a password, a user name or a name, and those that only look like their values."""

from functools import cache

from hushlake.jit import step
from hushlake.pii.text import alphabet as gaps
from hushlake.pii.text import markers
from hushlake.pii.text.tokens import BEFORE, CLAIMED, LABELS, SHAPE, Array

SOURCES = (
    ("SECRET", "reads as a password after its name"),
    ("USERNAME", "reads as a user name"),
    ("PERSON", "reads as a name, after its label or joined into a longer word"),
)
IS_SECRET, IS_USERNAME, IS_PERSON = range(3)
QUOTES, WRITTEN = gaps.QUOTE | gaps.APOSTROPHE, gaps.LOWER | gaps.UPPER | gaps.DIGIT

PASSWORD, PASSPHRASE, USER, ACTOR, DIRECTORY, NAME = markers.create_flags(6)
LINK, OWNER, CONJUNCTION, STATE, SYSTEM, DOCUMENT, OWNED, HOST = markers.create_flags(14)[6:]
PASSWORDS, LOGINS = PASSWORD | PASSPHRASE, USER | ACTOR | DIRECTORY | NAME

_LISTS = {
    PASSWORD: """password passwd pw pwd passcode pass_word security_answer secret_answer secret_word
    memorable_word passwort kennwort contrasena clave senha mot_de_passe mdp wachtwoord haslo heslo losenord
    salasana parola sifre sifrem пароль 密码 密碼 口令 パスワード 비밀번호 비번 كلمة_المرور كلمة_السر""",
    PASSPHRASE: "passphrase pass_phrase seed_phrase recovery_phrase secret_phrase",
    # Any value after these labels is a user name.
    USER: """user username user_name userid user_id login login_name loginname login_id logon uname usr ruser
    logname screen_name screenname nickname gamertag samaccountname logged_in_as signed_in_as authenticated_as
    instagram insta twitter skype telegram discord snapchat tiktok wechat benutzer benutzername nutzername
    utilisateur identifiant usuario utente gebruiker gebruikersnaam логин пользователь 用户名 账号 微信 微信号
    ユーザー名 아이디 اسم_المستخدم""",
    # After these labels, a user name must consist of names.
    ACTOR: """by sudo account_name successful_for failed_for denied_for password_for publickey_for owner
    author assignee assigned_to actor agent operator account uid cn handle alias u from to cc github_com
    gitlab_com""",
    DIRECTORY: """home users u documents_and_settings linkedin_com_in twitter_com x_com instagram_com
    facebook_com t_me venmo_com paypal_me""",
    NAME: """my_name_is first_name firstname last_name lastname surname given_name givenname family_name
    middle_name maiden_name fname lname fn ln""",
    LINK: """is was are is_now is_still was_set_to is_set_to set_to changed_to was_changed_to was_reset_to
    has_been_reset_to has_been_changed_to has_been_set_to will_be should_be ist lautet war es era est etait e
    это 是 为 改为 改成 は 는 은 هي هو""",
    OWNER: "my wifi initial temporary temp new old with using and changed set mein mi mon minha мой новый",
    CONJUNCTION: "and but or so for please pls if now btw thanks until und y et и",
    # Status words, which follow a label but are not its value.
    STATE: """not no null none nil true false yes ok okay wrong right correct incorrect invalid valid bad
    good fine weak strong secure insecure safe unsafe short long empty blank set unset reset sent lost
    forgotten stolen taken known unknown given shown hidden written chosen broken kept found read made done
    due gone old new same different optional mandatory necessary compulsory present absent case sensitive
    insensitive simple easy hard complex random temporary permanent private secret public unique current
    active inactive ready still now never always already often either neither longer shorter less important
    enough below above fail failure success successful error timeout attempt request denied ambiguous
    obsolete plaintext cleartext string str text hash type name value default auth login logon password
    username user email page screen form field link policy manager change history expiry last first one
    something nothing anything whatever today falsch richtig korrekt abgelaufen ungultig vergessen leer zu
    incorrecta incorrecto correcta invalida incorreta errada errata faux invalide expire oublie trop muy
    onjuist fout неверный неверен не истек successfully sso oauth saml ldap""",
    # System accounts and directories, and decorator or annotation names.
    SYSTEM: """root admin administrator anonymous guest nobody system sys daemon www postgres mysql oracle
    redis nginx apache ubuntu debian centos ec2 git jenkins docker node app api bot service svc test demo
    dev prod shared public runner vagrant unassigned me self you all here everyone channel team support usr
    cust uid id foo bar baz example localhost index html php namespace namespaces config param params
    returns throws todo autowired keyframes staticmethod classmethod dataclass pytest typedef inheritdoc ref
    src lib bin tmp link""",
    DOCUMENT: "pdf doc docx odt rtf xls xlsx pptx dcm eml msg vcf",
    # Devices and image types that are often named after their owner.
    OWNED: "macbook mbp imac iphone ipad laptop pc galaxy pixel thinkpad jpg jpeg png heic",
    HOST: "com org net biz info io co edu gov",
}


@cache
def build_label_table() -> Array:
    return markers.build_phrase_table(_LISTS)


@step
def is_value_gap(tokens: Array, index: int) -> bool:
    """Whether the gap before a token may lie between a label and its value."""
    gap = tokens[index, BEFORE]
    is_separated = gap & ~gaps.HYPHEN | tokens[index - 1, SHAPE] & gaps.UNSPACED
    return bool(
        tokens[index, SHAPE] and is_separated and not gap & ~(gaps.SPACE | gaps.ASSIGN | gaps.HYPHEN | QUOTES)
    )


@step
def is_clause_end(tokens: Array, last: int) -> bool:
    return bool((tokens[last + 1, BEFORE] != gaps.SPACE) | tokens[last + 1, LABELS] & CONJUNCTION)


@step
def is_log_user_field(tokens: Array, index: int) -> bool:
    """Whether a token is the user field of an access log: 203.0.113.9 - jsmith [10/Oct/2025."""
    opens = (tokens[index, BEFORE] == gaps.SPACE | gaps.HYPHEN) & (tokens[index - 1, SHAPE] & CLAIMED != 0)
    closes = (tokens[index + 1, BEFORE] == gaps.SPACE | gaps.OPEN) | (tokens[index + 1, BEFORE] == gaps.DOT)
    return bool(opens & closes)
