-- A music store, with the tables and keys of the Chinook sample database. It runs on SQLite and PostgreSQL.
CREATE TABLE "Artist" ("ArtistId" INTEGER PRIMARY KEY, "Name" VARCHAR(120));
CREATE TABLE "Genre" ("GenreId" INTEGER PRIMARY KEY, "Name" VARCHAR(120));
CREATE TABLE "MediaType" ("MediaTypeId" INTEGER PRIMARY KEY, "Name" VARCHAR(120));
CREATE TABLE "Playlist" ("PlaylistId" INTEGER PRIMARY KEY, "Name" VARCHAR(120));
CREATE TABLE "Album" ("AlbumId" INTEGER PRIMARY KEY, "Title" VARCHAR(160), "ArtistId" INTEGER REFERENCES "Artist");
CREATE TABLE "Track" (
  "TrackId" INTEGER PRIMARY KEY, "Name" VARCHAR(200), "AlbumId" INTEGER REFERENCES "Album",
  "MediaTypeId" INTEGER REFERENCES "MediaType", "GenreId" INTEGER REFERENCES "Genre", "Composer" VARCHAR(220),
  "Milliseconds" INTEGER, "Bytes" INTEGER, "UnitPrice" NUMERIC(10, 2)
);
CREATE TABLE "PlaylistTrack" (
  "PlaylistId" INTEGER REFERENCES "Playlist", "TrackId" INTEGER REFERENCES "Track",
  PRIMARY KEY ("PlaylistId", "TrackId")
);
CREATE TABLE "Employee" (
  "EmployeeId" INTEGER PRIMARY KEY, "FirstName" VARCHAR(40), "LastName" VARCHAR(40), "Title" VARCHAR(30),
  "ReportsTo" INTEGER REFERENCES "Employee", "BirthDate" TIMESTAMP, "HireDate" TIMESTAMP, "Email" VARCHAR(60)
);
CREATE TABLE "Customer" (
  "CustomerId" INTEGER PRIMARY KEY, "FirstName" VARCHAR(40), "LastName" VARCHAR(40), "Company" VARCHAR(80),
  "Address" VARCHAR(70), "City" VARCHAR(40), "State" VARCHAR(40), "Country" VARCHAR(40), "PostalCode" VARCHAR(10),
  "Phone" VARCHAR(24), "Fax" VARCHAR(24), "Email" VARCHAR(60), "SupportRepId" INTEGER REFERENCES "Employee"
);
CREATE TABLE "Invoice" (
  "InvoiceId" INTEGER PRIMARY KEY, "CustomerId" INTEGER REFERENCES "Customer", "InvoiceDate" TIMESTAMP,
  "BillingAddress" VARCHAR(70), "BillingCity" VARCHAR(40), "BillingState" VARCHAR(40), "BillingCountry" VARCHAR(40),
  "BillingPostalCode" VARCHAR(10), "Total" NUMERIC(10, 2)
);
CREATE TABLE "InvoiceLine" (
  "InvoiceLineId" INTEGER PRIMARY KEY, "InvoiceId" INTEGER REFERENCES "Invoice", "TrackId" INTEGER REFERENCES "Track",
  "UnitPrice" NUMERIC(10, 2), "Quantity" INTEGER
);
