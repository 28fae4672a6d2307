"""What a column's name says about it. The patterns match what `words_of` gives."""

import re

from fedxai_core.schema import fold

_PERSON = (
    "subject|subj|patient(en)?|pat|pt|person|participant|respondent|customer|cust|client|user"
    "|member|employee|student|individual|beneficiary"
)
_NUMBERED = "( ?(id|#)| (no|nr|nbr|num|number|key|code))"
PERSON = re.compile(
    rf"(.* )?({_PERSON}){_NUMBERED}|subject|patient|person|participant|(record )?id|pid|usubjid"
    rf"|(.* )?(mrn|ssn|nhs number|e ?mail)|id ({_PERSON})"
)
ID = re.compile(
    rf"(.* )?(uuid|guid|iban|(tele)?phone|tel|fax|mobile){_NUMBERED}?|unnamed \d+|index"
    rf"|(record|case|row|encounter|visit|account|order|invoice|claim|serial){_NUMBERED}"
    r"|(index )?level 0"
)
# An id only if it holds whole numbers that mostly differ.
MAYBE_ID = re.compile(
    rf"(.* )?(no|nr|nbr|key|\w*nummer|seqn|eid)|.*(phone|telefon).*|1"
    rf"|(study|sample|stay|admission|acct|policy|loan|member|transaction){_NUMBERED}"
)
# An id or a coded category.
KEY = re.compile(r".* id|id .*")
CODE = re.compile(
    r"(.* )?(icd\d*|diag(nos[ei]s?)?\d*|dx\d*|cpt|drg|snomed|loinc|ndc|naics|mcc"
    r"|zip(code)?\d?|postal|postcode|postleitzahl|plz|cep|fips)( .*)?|(.* )?(code|type)( \d+)?"
    r"|.* cd|site|hospital|ward|branch|store|county|region|race|ethnicity|occupation|procedure"
)
QUANTITY = re.compile(
    r"\b(age|n|num|number|count|days|months|years?|time|since|of|per|at"
    r"|score|rate|income|cost|weight|mean|median)\b"
)
DATE = re.compile(r"(.* )?(date|datetime|timestamp|dob)|date .*")


def words_of(name: str) -> str:
    """In lower case, with one space between words: PatientID gives "patient id"."""
    return " ".join(re.findall(r"[^\W_]+|#", fold(re.sub("(?<=[a-z])(?=[A-Z])", " ", name))))
