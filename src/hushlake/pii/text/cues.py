"""Words that say what a nearby value is. Case and accents do not matter, and `_` stands for a space."""


def _split_phrases(text: str) -> tuple[str, ...]:
    return tuple(word.replace("_", " ") for word in text.split())


PHONE = _split_phrases(
    """phone phones telephone tel ph mobile mob cell cellphone fax landline call called calling calls caller
    callback dial dialed dialled ring rang text texted texting sms whatsapp whats_app msisdn voicemail hotline
    phonenumber phoneno reach reached reachable contact contacted my_number his_number her_number their_number
    new_number your_number home_number work_number best_number me_at me_on him_at him_on
    her_at her_on us_at us_on alt desk office daytime evening
    telefon telefono telefone telefoon telefonnummer telefoonnummer rufnummer handy handynummer mobil mobiel
    movil celular cellulare portable portatile tlf telf tfno puh puhelin erreichbar joindre appeler appelez
    llamar llame llamame телефон тел τηλέφωνο 电话 電話 手机 手機 携帯 전화 휴대폰 연락처 هاتف טלפון फोन"""
)
CARD = _split_phrases(
    """card cards cc ccn pan visa mastercard amex american_express maestro discover diners jcb unionpay debit
    creditcard cardnumber cardno ccnum karte kreditkarte kartennummer carte tarjeta cartao carta kaart karta
    карта карты 卡号 信用卡 カード 카드"""
)
BANK = _split_phrases(
    """account_number account_no account_num account_nr accountnumber acct acc_no a_c bank banking checking
    savings routing aba sort_code sortcode bsb clabe bban transit_number to_account from_account wire
    beneficiary_account payee_account deposit kontonummer konto bankleitzahl blz numero_de_compte rib cuenta
    conta conto rekening rekeningnummer счет 账号 口座 계좌"""
)
IBAN = (*BANK, *_split_phrases("iban account transfer pay payment refund sepa"))
BIRTH = _split_phrases(
    """dob d_o_b born birth birthday birthdate dateofbirth bday b_day geburtsdatum geburtstag geboren geb
    naissance ne_le nee_le nacimiento nacido nacida nascita nato_il nata_il nascimento nascido nascida
    geboortedatum urodzenia fodelsedatum fodselsdato syntymaaika dogum рождения 生年月日 出生 生日 생년월일"""
)
POSTCODE = _split_phrases(
    """zip zipcode postcode post_code postal postalcode pincode pin_code eircode plz postleitzahl cep cp
    postnummer postnr kod_pocztowy индекс 邮编 郵便番号 우편번호"""
)
LOCATION = _split_phrases(
    """location located loc gps geo geolocation coordinates coords coordinate position pos lat lng lon latlng
    latitude longitude point pin near at home pickup dropoff map maps standort ubicacion"""
)
MAC = _split_phrases("mac bssid hwaddr ether ethernet macaddress")
RECORD = _split_phrases(
    """mrn medical_record patient_id patient_number patient_no member_id member_number member_no insurance_id
    subscriber_id policy_number policy_no medicaid hospital_number residence_permit work_permit green_card
    travel_document"""
)
VEHICLE = _split_phrases(
    """vin chassis number_plate licence_plate license_plate plate_number plate_no reg_plate
    vehicle_registration car_registration kennzeichen immatriculation placa targa kenteken"""
)
DEVICE = _split_phrases("imei imsi iccid meid")
WALLET = _split_phrases("wallet btc bitcoin eth ethereum usdt crypto")
# Names of identifiers that also mean something else, so they are context only for their own patterns.
AMBIGUOUS = _split_phrases(
    "sin pan nas nit rg rfc dea spi pps naf cns cni utr sars pase passi pasas patente insee"
)

# The value that these name is not personal, unless a checksum and its own context say so.
NOT_PERSONAL = _split_phrases(
    """order orders invoice inv ticket tracking shipment parcel sku isbn ean upc gtin asin part serial model
    version ver rv build release rev revision firmware kernel section chapter ref reference transaction txn
    trace span request req job batch seq sequence offset timestamp ts epoch amount total price balance bytes
    size duration count pid port po rma case claim_number confirmation booking item product lot receipt awb
    created updated expires ordered shipped delivered bestellung rechnung commande facture pedido factura"""
)
# These may stand between such a word and its value.
FILLERS = _split_phrases("no nr num number numbers id code is was at on ms ns us")
