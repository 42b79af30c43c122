"""ASCII codes, for kernels that compare symbols. In compiled code, `ord` would be a run-time call."""

TAB, LINE_FEED, CARRIAGE_RETURN, SPACE = b"\t\n\r "
QUOTE, NUMBER_SIGN, PERCENT, AMPERSAND, APOSTROPHE, OPEN_PARENTHESIS, CLOSE_PARENTHESIS = b"\"#%&'()"
ASTERISK, PLUS, HYPHEN, DOT, SLASH, SEMICOLON = b"*+-./;"
LESS_THAN, EQUALS, GREATER_THAN, QUESTION_MARK, AT = b"<=>?@"
BACKSLASH, CARET, UNDERSCORE, PIPE = b"\\^_|"
ZERO, ONE, THREE, NINE, UPPER_A, UPPER_Z = b"0139AZ"
A, B, F, N, O, R, S, T, U, X, Z = b"abfnorstuxz"  # noqa: E741

CASE_BIT = A - UPPER_A  # `symbol | CASE_BIT` is a letter's lower case
NON_ASCII = 128  # the lowest byte or symbol outside ASCII
