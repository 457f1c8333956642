"""The dashboard: Streamlit pages and their parts."""
